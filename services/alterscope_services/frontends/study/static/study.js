// Answers wait in the browser's storage until the server has them, so an outage, a reload or Back loses none.
const RETRY_MILLISECONDS = 2000, PATIENCE_MILLISECONDS = 15000;
const FINISHED_ELSEWHERE = "That page was already finished, in another tab or on another device, so your change to it was not saved. This is where you are now.";
const $ = (id) => document.getElementById(id);
const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));
const form = document.querySelector("form");
const KEY = `unsaved ${location.pathname}`;

let unsaved = JSON.parse(localStorage.getItem(KEY)); // the form's address and fields, and whether Next was pressed
let picturesLoaded = false, sending = false, leaving = false;

function say(words, isTrouble = false) {
  $("status").textContent = words;
  $("status").classList.toggle("trouble", isTrouble);
}

function keep(answers) {
  if (answers) localStorage.setItem(KEY, JSON.stringify(answers));
  else if (localStorage.getItem(KEY) === JSON.stringify(unsaved)) localStorage.removeItem(KEY); // unless another tab's
  unsaved = answers;
  unlock();
}

function unlock() {
  if (form) $("answers").disabled = !picturesLoaded || leaving || Boolean(unsaved && (unsaved.next || unsaved.action !== form.action));
}

function record(next) {
  keep({ action: form.action, fields: Object.fromEntries(new FormData(form)), next });
  send();
}

async function ask(url, options) {
  return fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE_MILLISECONDS) }).catch(() => null);
}

// Reloading while the server is away would swap this page for the browser's error page.
async function showCurrentPage() {
  leaving = true;
  unlock();
  while (!(await ask(location.href))?.ok) {
    say("The next page can't be reached. Trying again.", true);
    await pause();
  }
  location.replace(location.pathname);
}

async function send() {
  if (sending) return;
  sending = true;
  say("Saving…");
  while (unsaved) {
    const sent = unsaved, body = new URLSearchParams({ ...sent.fields, ...(sent.next && { next: "" }) });
    const status = (await ask(sent.action, { method: "POST", body }))?.status;
    if (status === 409) {
      sessionStorage.setItem(KEY, FINISHED_ELSEWHERE);
      keep(null);
      return showCurrentPage();
    }
    if (status !== 204) {
      say("Not saved yet: the server can't be reached. Your choices are kept on this device, and are sent when it is back.", true);
      await pause();
    } else if (sent === unsaved) {
      keep(null);
      say("Saved.");
      if (sent.next && sent.action === form?.action) return showCurrentPage();
    }
  }
  sending = false;
}

// A picture is served only while its page is the current one, so a failure may also mean that the reader has moved on.
async function load(image) {
  while (!(await image.decode().then(() => true, () => false))) {
    $("unloaded").hidden = false;
    await pause();
    const status = (await ask(image.src))?.status;
    if (status === 404) return showCurrentPage().then(() => new Promise(() => {}));
    if (status === 200) image.src = `${image.src.split("?")[0]}?${Date.now()}`;
  }
}

$("about").onclick = () => $("introduction").showModal();
$("start").onclick = () => $("introduction").close();
$("notice").textContent = sessionStorage.getItem(KEY);
$("notice").hidden = !$("notice").textContent;
sessionStorage.removeItem(KEY);
addEventListener("pageshow", (event) => event.persisted && showCurrentPage());

if (form) {
  if (unsaved?.action === form.action) {
    for (const [name, value] of Object.entries(unsaved.fields)) form.elements[name].value = value;
  }
  if (document.querySelector("progress").value === 0 && !form.querySelector(":checked")) $("introduction").showModal();
  form.oninput = () => record(false);
  form.onsubmit = (event) => {
    event.preventDefault();
    record(true);
  };
}
if (unsaved) send();
await Promise.all([...document.images].map(load));
picturesLoaded = true;
$("unloaded").hidden = true;
unlock();
