// Functions that every page uses: DOM construction, embedded data, downloads, and state in the URL.

const getElement = (id) => document.getElementById(id);
const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/** Functions that are called with (view, target) each time a view is shown. */
const viewListeners = [];

/** Sets `attributes` on `element` and appends `children`. A string child is always text, never markup. */
function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createElement = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

/** Resolves to the value that `_encode_payload` in rendering.py embedded under `name`. */
function readPayload(name) {
  const bytes = new Blob([decodeBase64(getElement(`data:${name}`).textContent)]);
  return new Response(bytes.stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

/** Calls `handler` with the element that matches `selector` whenever one is clicked inside `root`. */
function addClickHandler(selector, handler, root = document) {
  root.addEventListener("click", (event) => {
    const element = event.target.closest(selector);
    if (element) handler(element);
  });
}

function downloadFile(fileName, content) {
  createElement("a", { href: URL.createObjectURL(new Blob([content])), download: fileName }).click();
}

/** The values of the page's controls. They are kept in the URL's query, so that a reload or a link restores them. */
const controlState = new URLSearchParams(location.search);

function writeStateToUrl() {
  const url = new URL(location);
  url.search = controlState;
  history.replaceState(history.state, "", url);
}

function saveState(name, value) {
  if (value === "") controlState.delete(name);
  else controlState.set(name, value);
  writeStateToUrl();
}

/** Selects the option that the URL names for `select`, if there is such an option. */
function restoreSelection(select) {
  const value = controlState.get(select.name);
  if ([...select.options].some((option) => option.value === value)) select.value = value;
}

/** Sets the value of `control` as if the user had changed it. */
function changeControl(control, value) {
  control.value = value;
  control.dispatchEvent(new Event("input", { bubbles: true }));
  control.dispatchEvent(new Event("change", { bubbles: true }));
}

document.addEventListener("change", ({ target }) => {
  if (target.matches("[name]:not(.table *)")) saveState(target.name, target.value);
});

addClickHandler("[data-copy]", async (button) => {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers deny clipboard access to a page that is served over plain HTTP.
    getSelection().selectAllChildren(code);
    button.textContent = "Press Ctrl+C";
  }
  setTimeout(() => (button.textContent = "Copy"), 2500);
});
