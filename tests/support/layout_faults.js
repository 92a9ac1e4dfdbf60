// What is wrong with the layout of the page, as a list of sentences.
() => {
  const faults = [];
  const width = document.documentElement.clientWidth;
  const describe = (node) => (node.textContent.trim() || node.name || node.nodeName).slice(0, 40);
  if (document.documentElement.scrollWidth > width) faults.push("the page scrolls sideways");

  for (const control of document.querySelectorAll("button, .button, input, select, textarea, summary, td, th")) {
    if (!control.checkVisibility() || control.closest("thead, [aria-hidden], .visually-hidden")) continue;
    const { left, right } = control.getBoundingClientRect();
    const edge = Math.min(width, control.closest(".card")?.getBoundingClientRect().right ?? width);
    if (left < 0 || right > edge + 1) faults.push(`off the edge: ${describe(control)}`);
  }

  for (const control of document.querySelectorAll("a, button, input, select, textarea, summary")) {
    const isOffered = control.checkVisibility() && !control.closest("[aria-hidden]");
    if (isOffered && control.tabIndex < 0) faults.push(`out of Tab's reach: ${describe(control)}`);
  }

  const texts = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (texts.nextNode()) {
    if (texts.currentNode.parentElement.closest("thead, .unseen")) continue;
    for (const word of texts.currentNode.data.matchAll(/[\w-]{4,}/g)) {
      range.setStart(texts.currentNode, word.index);
      range.setEnd(texts.currentNode, word.index + word[0].length);
      // A word may begin at the end of one line and end on another. Beyond that, each line must hold 8 characters.
      if (range.getClientRects().length > 2 + word[0].length / 8) faults.push(`squeezed: ${word[0].slice(0, 40)}`);
    }
  }
  return [...new Set(faults)];
}
