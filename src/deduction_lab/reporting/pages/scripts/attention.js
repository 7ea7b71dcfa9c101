// One head's attention: on single prompts, and averaged over all prompts.

const ATTENTION_CELL_WIDTH = 24;

/** `weights` lists [query, key, weight], without the weights that views.py drops as too small. */
function createPatternMap(tokens, weights) {
  const firstQuery = Math.min(...weights.map(([query]) => query));
  const weightsByPosition = new Map(weights.map(([query, key, weight]) => [`${query} ${key}`, weight]));

  function getCell(row, key) {
    const query = firstQuery + row;
    const pair = `From “${tokens[query]}” to “${tokens[key]}”`;
    if (key > query) return { description: `${pair}: none, since that token comes later` };
    const weight = weightsByPosition.get(`${query} ${key}`);
    return {
      description: `${pair}: ${weight === undefined ? "under 0.005" : formatDecimal(weight)}`,
      color: "#08306b",
      intensity: weight ?? 0,
    };
  }

  return createHeatMap({
    caption: "Rows: from. Columns: to.",
    rowLabels: tokens.slice(firstQuery).map(formatToken),
    columnLabels: tokens.map(formatToken),
    cellWidth: ATTENTION_CELL_WIDTH,
    getCell,
  });
}

function createAttentionBar({ token, attention, low, high }) {
  const bar = createSvgElement(
    "svg",
    { width: "100%", height: 14, "aria-hidden": true },
    createSvgElement("rect", { width: "100%", height: 14, fill: "var(--surface)" }),
    createSvgElement("rect", { width: `${100 * attention}%`, height: 14, fill: BLUE }),
    createSvgElement("line", { x1: `${100 * low}%`, x2: `${100 * high}%`, y1: 7, y2: 7, stroke: "#1c1c1c" }),
  );
  const interval = low === null ? "" : ` [${formatDecimal(low)}, ${formatDecimal(high)}]`;
  return createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, formatToken(token)),
    createElement("td", {}, bar),
    createElement("td", {}, formatDecimal(attention), createElement("small", {}, interval)),
  );
}

/** Returns the function that selects a head by name, and ignores a head whose attention the page lacks. */
function initializeAttention() {
  const [headSelect, promptSelect] = [getElement("head-select"), getElement("prompt-select")];
  const setPatternContent = promptSelect && initializeChart("pattern", findNeighborCell);

  function renderAttention() {
    const mean = charts.meanAttention[headSelect.value];
    const rows = mean
      ? [createElement("caption", {}, mean.description), ...mean.bars.map(createAttentionBar)]
      : [];
    getElement("mean-attention").replaceChildren(...rows);
    if (!promptSelect) return;
    const { tokens, heads } = charts.prompts[promptSelect.value];
    setPatternContent(createPatternMap(tokens, heads[headSelect.value]), HEAT_MAP_HINT);
  }

  for (const { name, label } of charts.heads) {
    headSelect.add(new Option([label, charts.meanAttention[name]?.role].filter(Boolean).join(", "), name));
  }
  promptSelect?.append(...charts.prompts.map((prompt, index) => new Option(prompt.label, index)));
  for (const select of [headSelect, promptSelect].filter(Boolean)) {
    restoreSelection(select);
    select.addEventListener("change", renderAttention);
  }
  renderAttention();
  return (name) => charts.heads.some((head) => head.name === name) && changeControl(headSelect, name);
}
