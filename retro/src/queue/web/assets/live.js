// Fetches the page again after the seconds that its <main> names. Everything works without it.
"use strict";

const main = () => document.querySelector("main[data-refresh]");

function schedule() {
  const seconds = Number(main().dataset.refresh);
  if (seconds > 0) setTimeout(refresh, seconds * 1000);
}

// A new page would lose a click or a selection.
function isInUse() {
  return main().matches(":active") || !getSelection().isCollapsed;
}

async function refresh() {
  if (!document.hidden && !isInUse()) {
    const page = await fetchPage();
    const fresh = page?.querySelector("main[data-refresh]");
    document.getElementById("offline").hidden = Boolean(fresh);
    if (fresh && !isInUse()) {
      document.title = page.title;
      replace(fresh);
    }
  }
  schedule();
}

async function fetchPage() {
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
    return new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    return null;
  }
}

// The focus stays on the link to the same place, or on the button for the same thing.
function replace(fresh) {
  const purpose = (control) => control.href || control.value || control.form?.action;
  const focused = purpose(document.activeElement);
  const alike = () => [...main().querySelectorAll("a, button")].filter((it) => purpose(it) === focused);
  const place = alike().indexOf(document.activeElement);
  main().replaceWith(fresh);
  alike()[place]?.focus({ preventScroll: true });
}

schedule();
