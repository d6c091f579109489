// The server renders the pages. This script sends their actions and inserts the responses.
const $ = (selector) => document.querySelector(selector);
const selectAll = (selector, within = document) => [...within.querySelectorAll(selector)];
const POLL_INTERVAL_MS = 4000, STALE_POLL_INTERVAL_MS = 700;

let noticeTimer, photo, sortState;

function showNotice(text, seconds = 6) {
  $("#notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("#notice").textContent = ""), 1000 * seconds);
}

async function sendRequest(url, { method = "POST", body, accept = "application/json" } = {}) {
  const headers = { "X-CSRF-Token": $("meta[name=csrf]").content, Accept: accept };
  if (body && !(body instanceof File)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(url, { method, headers, body });
  if (response.status === 401) location.assign("/login");
  if (response.status === 413) throw new Error("That file is past the limit on size.");
  if (!response.ok) {
    const { detail } = await response.json().catch(() => ({}));
    throw new Error(typeof detail === "string" ? detail : `The server answered ${response.status}.`);
  }
  return accept === "application/json" ? response.json() : response.text();
}

async function runExclusively(element, action) {
  if (element.ariaBusy === "true") return;
  element.ariaBusy = "true";
  try {
    await action();
  } catch (error) {
    showNotice(error instanceof TypeError ? "hitl does not answer. Is it still running?" : error.message, 15);
  } finally {
    element.ariaBusy = null;
  }
}

function loadFragment(id, url, options) {
  const container = document.getElementById(id);
  return runExclusively(container, async () => {
    container.innerHTML = '<p class="card empty">Loading… The first time takes longer, while the model loads.</p>';
    try {
      container.innerHTML = await sendRequest(url, { method: "GET", accept: "*/*", ...options });
    } catch (error) {
      container.replaceChildren();
      throw error;
    }
  });
}

// Reloads the main content, preserving focus, sort order and open details.
async function refreshPage() {
  const text = await sendRequest(location.href, { method: "GET", accept: "*/*" });
  const page = new DOMParser().parseFromString(text, "text/html"), focused = document.activeElement.id;
  for (const kept of selectAll("[data-keep], details[open][id]")) page.getElementById(kept.id)?.replaceWith(kept);
  $("main").replaceWith(page.querySelector("main"));
  document.title = page.title;
  if (sortState) sortTable(...sortState);
  document.getElementById(focused)?.focus({ preventScroll: true });
  loadFragments();
}

function loadFragments() {
  for (const container of selectAll("[data-load]")) loadFragment(container.id, container.dataset.load);
}

async function pollForChanges() {
  const idle = !document.hidden && !$("[aria-busy=true]") && getSelection().isCollapsed;
  const isTyping = selectAll("main input[type=text]").some((input) => input.value);
  const keepsFocus = document.activeElement.id || !$("main").contains(document.activeElement);
  if ($("[data-waiting]") || ($("[data-live]") && idle && keepsFocus && !isTyping)) await refreshPage().catch(() => {});
  setTimeout(pollForChanges, $("[data-waiting], [data-stale]") ? STALE_POLL_INTERVAL_MS : POLL_INTERVAL_MS);
}

function sortTable(id, column, sign) {
  const table = document.getElementById(id), headings = [...table.tHead.rows[0].cells];
  const numeric = headings[column].classList.contains("number");
  const text = (row) => row.cells[column].textContent.trim();
  const number = (row) => parseFloat(text(row).replaceAll(",", ""));
  const order = (a, b) => numeric
    ? isNaN(number(a)) - isNaN(number(b)) || sign * (number(a) - number(b))
    : sign * text(a).localeCompare(text(b));
  table.tBodies[0].append(...[...table.tBodies[0].rows].sort(order));
  headings.forEach((cell, index) => (cell.ariaSort = index !== column ? null : sign > 0 ? "ascending" : "descending"));
  sortState = [id, column, sign];
}

const getProfileQuery = () => ($("#profile") ? `?${new URLSearchParams({ profile: $("#profile").value })}` : "");

function upload(file = photo) {
  const input = $("[data-upload]");
  if (input && (photo = file)) loadFragment(input.dataset.into, input.dataset.upload + getProfileQuery(), { method: "POST", body: file });
}

async function redact(button) {
  const { output, remaining } = await sendRequest(`/api/redact${getProfileQuery()}`, { body: photo });
  const [, type, text] = output.match(/^data:(.*?);base64,(.*)$/s);
  const copy = URL.createObjectURL(new Blob([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], { type }));
  Object.assign($("#photo"), { src: copy, alt: "The redacted copy" });
  Object.assign($("#download"), { href: copy, download: `redacted.${type === "image/png" ? "png" : "jpg"}`, hidden: false });
  const lines = remaining.map((finding) => `Not covered: ${finding.attribute.replaceAll("_", " ")}, since ${finding.why}.`);
  lines.push("Its metadata is gone. Look at the copy before you share it: things can be missed.");
  $("#remaining").replaceChildren(...lines.map((line) => Object.assign(document.createElement("li"), { textContent: line })));
  $("#regions").hidden = button.hidden = true;
  $("#download").focus();
}

const handlers = {
  click: {
    "[data-send]": (button) => {
      const { send, method, body, confirm: question, then, done } = button.dataset;
      if (question && !confirm(question)) return;
      return runExclusively(button, async () => {
        await sendRequest(send, { method, body: body && JSON.parse(body) });
        if (then) {
          sessionStorage.notice = done ?? "";
          return location.assign(then);
        }
        await refreshPage();
        if (done) showNotice(done);
      });
    },
    "[data-sort]": (button) => {
      const cell = button.parentElement;
      sortTable(cell.closest("table").id, cell.cellIndex, cell.ariaSort === "ascending" ? -1 : 1);
    },
    "[data-redact]": (button) => runExclusively(button, () => redact(button)),
  },
  change: {
    "[data-upload]": (input) => upload(input.files[0]),
    "[data-upload-again]": () => upload(),
    "[data-shows]": (box) => (document.getElementById(box.dataset.shows).hidden = !box.checked),
    "[data-source-of]": (list) => (document.getElementById(list.dataset.sourceOf).src = list.value),
    "[data-all]": (box) => selectAll("[name=image]", box.form).forEach((checkbox) => (checkbox.checked = box.checked)),
  },
  submit: {
    "[data-fetch]": (form) => loadFragment(form.dataset.into, `${form.dataset.fetch}?${new URLSearchParams(new FormData(form))}`),
    "[data-tasks]": (form) => runExclusively(form, async () => {
      const fields = new FormData(form), images = fields.getAll("image").map(Number);
      if (!images.length) return showNotice("Pick some images first.");
      const { sent } = await sendRequest("/api/tasks", { body: { images, attributes: fields.getAll("attribute").filter(Boolean) } });
      const rest = sent < images.length ? " The rest are labelled or asked about already." : "";
      showNotice(`${sent} of ${images.length} images join the quick checks.${rest}`);
    }),
    "[data-invite]": (form) => runExclusively(form, async () => {
      const fields = new FormData(form);
      const { link } = await sendRequest("/api/raters/invite", { body: { name: fields.get("name"), cleared: fields.has("cleared") } });
      $("#invitation code").textContent = link;
      $("#invitation").hidden = false;
      await refreshPage();
    }),
    "[data-profile]": (form) => runExclusively(form, async () => {
      const name = $("#profile-name").value.trim().toLowerCase();
      const { passed_controls } = await sendRequest("/api/profiles", { body: { name, ratings: Object.fromEntries(new FormData(form)) } });
      if (![...$("#profile").options].some((option) => option.value === name)) $("#profile").add(new Option(name));
      $("#profile").value = name;
      form.closest("details").open = false;
      $("#profile").focus();
      showNotice(passed_controls ? "Saved." : "Saved. You rated the harmless control questions as high as the rest.");
      upload();
    }),
  },
};

for (const [kind, bySelector] of Object.entries(handlers)) {
  document.addEventListener(kind, (event) => {
    for (const [selector, handle] of Object.entries(bySelector)) {
      const element = event.target.closest(selector);
      if (element) {
        event.preventDefault();
        handle(element);
      }
    }
  });
}
document.addEventListener("dragover", (event) => $("[data-upload]") && event.preventDefault());
document.addEventListener("drop", (event) => {
  if ($("[data-upload]") && event.dataTransfer.files.length) {
    event.preventDefault();
    upload(event.dataTransfer.files[0]);
  }
});

if (sessionStorage.notice) showNotice(sessionStorage.notice, 12);
delete sessionStorage.notice;
loadFragments();
setTimeout(pollForChanges, $("[data-waiting], [data-stale]") ? STALE_POLL_INTERVAL_MS : POLL_INTERVAL_MS);
