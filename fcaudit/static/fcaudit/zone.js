// No header says which time zone a browser is in, so a cookie does.
document.cookie = `fcaudit_browser_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/admin/; max-age=31536000; samesite=lax`;
