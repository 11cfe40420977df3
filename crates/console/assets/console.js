// Keeps a page up to date, and follows its logs. Forms and links work without it.
"use strict";

const REFRESH_MS = 2000;
const MOST_LINES = 2000;
const MOST_PAGES_BEHIND = 10;
const CONTROL_SEQUENCES = /\x1b\[[0-9;?]*[A-Za-z]/g;
const pause = (ms) => new Promise((done) => setTimeout(done, ms));

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

// Changes only what differs, so that focus, a selection and a click in progress all survive.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
  const [have, want] = [[...old.childNodes], [...fresh.childNodes]];
  want.forEach((node, index) => (have[index] ? morph(have[index], node) : old.append(node)));
  have.slice(want.length).forEach((node) => node.remove());
}

async function refresh() {
  const reply = await fetch(location.href);
  if (reply.status === 401 || reply.status === 404) return location.reload();
  if (!reply.ok) throw new Error(reply.statusText);
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const old of document.querySelectorAll("[data-live]")) {
    const part = fresh.getElementById(old.id);
    if (part) morph(old, part);
  }
}

async function keepFresh() {
  for (;;) {
    await pause(REFRESH_MS);
    if (document.hidden) continue;
    document.getElementById("stale").hidden = await refresh().then(() => true, () => false);
  }
}

function line(event, withTask) {
  const [row, source] = [document.createElement("div"), document.createElement("span")];
  const time = new Date(event.timestamp).toLocaleTimeString([], { hour12: false });
  source.textContent = `${time} ${withTask ? event.task.slice(0, 8) + " " : ""}${event.container} `;
  row.append(source, event.message.replace(CONTROL_SEQUENCES, ""));
  return row;
}

async function follow(view) {
  const withTask = view.dataset.source.includes("?service=");
  for (let after = "", pagesBehind = 0; ; ) {
    // A browser has few connections to one server, and hidden tabs must not hold them all.
    const reply = document.hidden ? null : await fetch(`${view.dataset.source}&after=${after}`).catch(() => null);
    const page = reply?.ok && (await reply.json().catch(() => null));
    if (!page) {
      await pause(REFRESH_MS);
      continue;
    }
    const isAtEnd = view.scrollTop + view.clientHeight >= view.scrollHeight - 8;
    view.append(...page.events.slice(-MOST_LINES).map((event) => line(event, withTask)));
    while (view.childElementCount > MOST_LINES) view.firstChild.remove();
    if (isAtEnd) view.scrollTop = view.scrollHeight;
    if (page.isEnded) return;
    // One that has fallen behind a flood skips to its end.
    pagesBehind = page.hasMore ? pagesBehind + 1 : 0;
    after = page.nextToken;
    if (pagesBehind > MOST_PAGES_BEHIND) {
      await pause(REFRESH_MS);
      [after, pagesBehind] = ["", 0];
      view.replaceChildren();
    }
  }
}

if (document.querySelector("[data-live]")) keepFresh();
const logs = document.getElementById("logs");
if (logs) follow(logs);
