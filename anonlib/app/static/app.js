// The server writes every page. This script sends forms in the background, and patches the page in place with the
// answer, so that the focus and the scroll position stay where they are.
"use strict";

const POLL_MS = 300;
let queue = Promise.resolve();
let waiting = 0;
let timer;

// Requests go one at a time and in order. Only the answer to the last one is shown.
function load(address, options = {}) {
  clearTimeout(timer);
  waiting += 1;
  queue = queue.then(async () => {
    try {
      const response = await fetch(address, options);
      const text = await response.text();
      if (response.status === 403) throw new Error("another run of the app has this port now");
      if (waiting === 1) show(new URL(response.url), text, options.method === "POST");
    } catch {
      document.getElementById("offline").hidden = false;
    } finally {
      waiting -= 1;
      pollIfBusy();
    }
  });
}

function pollIfBusy() {
  clearTimeout(timer);
  if (document.body.dataset.busy && !waiting) timer = setTimeout(() => load(location.href), POLL_MS);
}

function show(address, text, followsForm) {
  if (address.pathname !== location.pathname) {
    delete document.body.dataset.busy;
    location.assign(address);
    return;
  }
  const edited = document.getElementById("editor")?.previousElementSibling;
  const wasRunning = document.getElementById("running");
  history.replaceState(null, "", address);
  patch(document.body, new DOMParser().parseFromString(text, "text/html").body, followsForm);
  filterColumns();
  const editor = document.getElementById("editor");
  if (editor && editor.previousElementSibling !== edited) editor.querySelector("input, textarea").focus();
  else if (edited && !editor) edited.querySelector("a")?.focus();
  else if (wasRunning && !wasRunning.isConnected) document.querySelector("h1").focus();
}

const isSame = (old, fresh) => old.nodeName === fresh.nodeName && old.id === fresh.id;

function patch(old, fresh, followsForm) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const isField = old.matches("input, select, textarea");
  // What the user is typing stays, unless the server has changed the field or has just been sent it.
  const isReset = isField && (!old.isEqualNode(fresh) || (followsForm && old.form?.hasAttribute("data-auto")));
  const [value, checked] = [fresh.value, fresh.checked];
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, fresh, followsForm);
  if (isReset && old.matches("[type=radio], [type=checkbox]")) old.checked = checked;
  else if (isReset && old.value !== value) old.value = value;
}

function patchChildren(old, fresh, followsForm) {
  const wanted = [...fresh.childNodes].filter((node) => !isBlankBetweenBlocks(node));
  const ids = new Set(wanted.map((node) => node.id));
  for (const node of [...old.childNodes]) {
    if (isBlankBetweenBlocks(node) || (node.id && !ids.has(node.id))) node.remove();
  }
  let next = old.firstChild;
  for (const node of wanted) {
    if (next && isSame(next, node)) {
      patch(next, node, followsForm);
      next = next.nextSibling;
    } else {
      old.insertBefore(node, next);
    }
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  }
}

function isBlankBetweenBlocks(node) {
  return node.nodeType === Node.TEXT_NODE && /^\s*\n\s*$/.test(node.nodeValue);
}

function send(form, button) {
  const fields = new FormData(form, button);
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  form.classList.add("is-sending");
  load(form.action, { method: "POST", body });
}

const ticks = () => [...document.querySelectorAll("input[form=bulk]")];

function filterColumns() {
  const wanted = document.getElementById("find")?.value.trim().toLowerCase() ?? "";
  for (const row of document.querySelectorAll("tr[data-name]")) {
    row.hidden = !row.dataset.name.toLowerCase().includes(wanted);
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.dataset.confirm) {
    if (!confirm(form.dataset.confirm)) event.preventDefault();
    return;
  }
  event.preventDefault();
  send(form, event.submitter);
  if (form.id === "bulk") for (const tick of [...ticks(), document.getElementById("all")]) tick.checked = false;
});

document.addEventListener("change", ({ target }) => {
  if (target.name === "amount") target.form.elements.custom.value = "";
  if (target.id === "all") for (const tick of ticks()) tick.checked = target.checked && !tick.closest("tr").hidden;
  else if (target.form?.hasAttribute("data-auto")) send(target.form);
});

document.addEventListener("input", ({ target }) => {
  if (target.id === "find") filterColumns();
});

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link) return;
  event.preventDefault();
  load(link.href);
});

// A file may be dropped anywhere on the first page. Elsewhere the browser would leave the app to show it.
for (const kind of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(kind, (event) => {
    event.preventDefault();
    const form = document.getElementById("drop");
    form?.classList.toggle("is-over", kind === "dragover");
    if (form && kind === "drop" && event.dataTransfer.files.length) {
      form.elements.file.files = event.dataTransfer.files;
      send(form);
    }
  });
}

pollIfBusy();
