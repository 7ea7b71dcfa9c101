// What the charts share: their data, number formats, readouts, keyboard navigation and heat maps.
//
// Charts are plain HTML and SVG elements. The browser therefore tells a tap from a swipe, and every cell and node
// can take the focus.

const charts = await readPayload("charts");

const BLUE = "#0173b2";
const MAX_LABEL_LENGTH = 18;

function formatNumber(value, options = {}) {
  if (value === null) return "unknown";
  return value.toLocaleString("en", { signDisplay: "negative", ...options }).replace("-", "−");
}
const formatDecimal = (value, digits = 3) =>
  formatNumber(value, { minimumFractionDigits: digits, maximumFractionDigits: digits });
const formatPercent = (value) => formatNumber(value, { style: "percent" });
const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatWithInterval = (value, { low, high }, format = formatDecimal) =>
  low === null ? format(value) : `${format(value)} (95% interval ${format(low)} to ${format(high)})`;

/** Makes whitespace visible, and truncates a long token. */
function formatToken(token) {
  const label = (token.trim() ? token : JSON.stringify(token)).replaceAll("\n", "↵");
  return label.length > MAX_LABEL_LENGTH ? `${label.slice(0, MAX_LABEL_LENGTH - 1)}…` : label;
}

const createSvgElement = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Calls `render` when `container` is first visible, and again whenever its width changes. */
function renderOnResize(container, render) {
  let width = 0;
  function renderIfResized() {
    if (!container.clientWidth || container.clientWidth === width) return;
    width = container.clientWidth;
    render();
  }
  new ResizeObserver(() => requestAnimationFrame(renderIfResized)).observe(container);
  viewListeners.push(renderIfResized);
}

/**
 * Makes the chart with `id` interactive, and returns the function that replaces its content.
 *
 * The readout shows the `data-description` of the element under the mouse, or else of the focused element, or else
 * the chart's default text. The chart is one tab stop. `findNeighbor(element, columnStep, rowStep)` gives the
 * element to which an arrow key moves the focus, and Enter or Space clicks the focused element.
 */
function initializeChart(id, findNeighbor) {
  const [plot, readout] = getElement(id).children;
  let defaultText;
  const findDescribed = (element) => (plot.contains(element) ? element.closest("[data-description]") : null);

  function updateReadout(element) {
    const source = findDescribed(element) ?? findDescribed(document.activeElement);
    // Only the text node changes, so that a button stays in place between the start and the end of a tap on it.
    readout.firstChild.data = `${source?.dataset.description ?? defaultText} `;
  }

  plot.addEventListener(
    "pointerover",
    (event) => event.pointerType === "mouse" && updateReadout(event.target),
  );
  plot.addEventListener("pointerleave", () => updateReadout(null));
  plot.addEventListener("click", (event) => {
    findDescribed(event.target)?.focus({ preventScroll: true });
    updateReadout(event.target);
  });
  plot.addEventListener("focusin", ({ target }) => {
    if (!target.dataset.description) return;
    plot.querySelector("[tabindex='0']")?.setAttribute("tabindex", -1);
    target.setAttribute("tabindex", 0);
    updateReadout(target);
  });
  plot.addEventListener("keydown", (event) => {
    const steps = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
    const isActivation = event.key === "Enter" || event.key === " ";
    if (!findDescribed(event.target) || event.altKey || event.metaKey || !(steps || isActivation)) return;
    event.preventDefault();
    if (steps) findNeighbor(event.target, ...steps)?.focus();
    else event.target.dispatchEvent(new MouseEvent("click", { bubbles: true }));
  });

  return function setChartContent(content, readoutText, ...readoutButtons) {
    plot.replaceChildren(content);
    if (!plot.querySelector("[tabindex='0']")) plot.querySelector("[tabindex]")?.setAttribute("tabindex", 0);
    defaultText = readoutText;
    readout.replaceChildren(`${readoutText} `, ...readoutButtons);
  };
}

/** Returns the adjacent cell of a heat map. Cells can span columns, so a vertical step goes by `data-column`. */
function findNeighborCell(cell, columnStep, rowStep) {
  if (columnStep) return cell.parentElement.querySelectorAll("td")[cell.cellIndex - 1 + columnStep];
  const row = rowStep > 0 ? cell.parentElement.nextElementSibling : cell.parentElement.previousElementSibling;
  const cells = [...(row?.querySelectorAll("td") ?? [])];
  return cells.findLast((other) => Number(other.dataset.column) <= Number(cell.dataset.column));
}

/**
 * Returns a heat map as a table. `getCell(row, column)` gives every cell's `description`, blank cells included, and
 * optionally its `color`, its `intensity` from 0 to 1, its `content`, its column `span`, and the node's `name`.
 */
function createHeatMap({ caption, rowLabels, columnLabels, cellWidth, getCell }) {
  const isRotated = columnLabels.some((label) => label.length * 7 > cellWidth);
  const headers = columnLabels.map((label) =>
    createElement(
      "th",
      { scope: "col" },
      createElement("span", { class: isRotated ? "rotated" : "" }, label),
    ),
  );
  const rows = rowLabels.map((label, row) => {
    const cells = [];
    for (let column = 0; column < columnLabels.length; column += cells.at(-1).colSpan) {
      const { description, color, intensity = 0, content = [], span = 1, name = "" } = getCell(row, column);
      const attributes = { "data-description": description, "data-column": column, "data-name": name };
      const cell = createElement("td", { ...attributes, colspan: span, tabindex: -1 }, ...content);
      if (color) cell.style.background = `color-mix(in oklab, ${color} ${100 * intensity}%, var(--zero))`;
      if (intensity > 0.7) cell.style.color = "#fff";
      cells.push(cell);
    }
    return createElement("tr", {}, createElement("th", { scope: "row" }, label), ...cells);
  });
  return createElement(
    "table",
    { class: "heat-map", role: "grid", style: `--cell-width: ${cellWidth}px` },
    createElement("caption", {}, caption),
    createElement("thead", {}, createElement("tr", {}, createElement("th"), ...headers)),
    createElement("tbody", {}, ...rows),
  );
}

const HEAT_MAP_HINT =
  "Point at a cell, tap it, or use the arrow keys. Scroll sideways if the map is cut off.";
