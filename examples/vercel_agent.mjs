// A support agent on the Vercel AI SDK, gated by its base URL alone. With `fcaudit serve` running, and both commands
// given FCAUDIT_ALLOWED_TOOL_HOSTS=api.openai.com:
//
//   fcaudit addupstream --app shop openai https://api.openai.com/v1 --adopt \
//     --header 'Authorization: Bearer ${OPENAI_API_KEY}'
//   npm install ai @ai-sdk/openai zod
//   FCAUDIT_KEY=... node vercel_agent.mjs

import { createOpenAI } from "@ai-sdk/openai";
import { stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

// Only these two settings know of fcaudit.
const openai = createOpenAI({
  baseURL: `${process.env.FCAUDIT_URL ?? "http://127.0.0.1:8000"}/proxy/openai`,
  apiKey: process.env.FCAUDIT_KEY,
});

const refund = tool({
  description: "Refund part of a ticket, in whole euros.",
  inputSchema: z.object({ ticket_id: z.string(), amount: z.number().int().min(1).max(40) }),
  execute: async ({ ticket_id, amount }) => {
    console.log(`Paying ${amount} EUR for ${ticket_id}`);
    return { refunded: amount };
  },
});

const answer = streamText({
  model: openai("gpt-6.2-sol"),
  tools: { refund },
  stopWhen: stepCountIs(10),
  prompt: "My parcel came late. Refund ticket TKT-A.",
});
console.log(await answer.text);
