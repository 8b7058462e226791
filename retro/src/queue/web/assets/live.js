// Fetches the page again after the seconds that its <main> names. Everything works without it.
"use strict";

const main = () => document.querySelector("main[data-refresh]");

function schedule() {
  const seconds = Number(main().dataset.refresh);
  if (seconds > 0) setTimeout(refresh, seconds * 1000);
}

// A new page would lose a click or a selection.
const isSelecting = () => !getSelection().isCollapsed;
const isInUse = () => main().matches(":active") || isSelecting();

// Shows the one warning with this id, or none.
function warn(id) {
  for (const warning of document.querySelectorAll(".notice.bad")) warning.hidden = warning.id !== id;
}

async function refresh() {
  if (isSelecting()) warn("frozen");
  if (!document.hidden && !isInUse()) {
    const { status, page } = await fetchPage();
    const fresh = page?.querySelector("main[data-refresh]");
    warn(fresh ? null : status === 401 || status === 403 || status === 200 ? "signed-out" : "offline");
    if (fresh && !isInUse()) {
      document.title = page.title;
      replace(fresh);
    }
  }
  schedule();
}

// An application's login may answer with a redirect, or with a page of its own.
async function fetchPage() {
  try {
    const response = await fetch(location.href, { redirect: "manual", signal: AbortSignal.timeout(30000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return { status: response.type === "opaqueredirect" ? 401 : response.status, page };
  } catch {
    return {};
  }
}

// A notice is said once: a reload does not repeat it, and the page stays where the button was.
function followAction() {
  const address = new URL(location.href);
  if (address.searchParams.has("done")) {
    history.replaceState(null, "", address.origin + address.pathname);
    if (address.searchParams.has("task")) scrollTo(0, Number(sessionStorage.scrolledTo));
    setTimeout(() => document.getElementById("notice")?.remove(), 15000);
  }
  addEventListener("submit", () => (sessionStorage.scrolledTo = scrollY));
}

// The focus stays on the link to the same place, or on the button for the same thing.
function replace(fresh) {
  const purpose = (control) => control.href || control.value || control.form?.action.split("?")[0];
  const focused = purpose(document.activeElement);
  const alike = () => [...main().querySelectorAll("a, button")].filter((it) => purpose(it) === focused);
  const place = alike().indexOf(document.activeElement);
  main().replaceWith(fresh);
  alike()[place]?.focus({ preventScroll: true });
}

followAction();
schedule();
