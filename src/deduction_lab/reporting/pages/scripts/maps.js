// Heat maps of patching scores, with each cell's value and interval.

const MIN_PRINTED_SCORE = 0.005;
const [MIN_CELL_WIDTH, INTERVAL_CELL_WIDTH, MAX_CELL_WIDTH, ROW_LABEL_WIDTH] = [34, 64, 90, 30];

/** An estimate has no interval: its error is not only that of sampling. */
function createScoreContent({ score, low, high, exact }, hasIntervals) {
  if (Math.abs(score) < MIN_PRINTED_SCORE) return [];
  const value = createElement(exact ? "b" : "i", {}, formatDecimal(score, 2));
  if (!hasIntervals || !exact || low === null) return [value];
  return [value, createElement("small", {}, `${formatDecimal(low, 2)}, ${formatDecimal(high, 2)}`)];
}

const describeScore = (cell) =>
  `${cell.label}: ${cell.exact ? formatWithInterval(cell.score, cell) : `${formatDecimal(cell.score)}, estimated`}`;

/** `selectHead(name)` is called when a cell is clicked. */
function initializeMaps(selectHead) {
  const [select, container] = [getElement("map-select"), getElement("map")];
  const setChartContent = initializeChart("map", findNeighborCell);

  function renderMap() {
    const { cells, columnLabels, axisTitle } = charts.maps[select.selectedIndex];
    const cellsByPosition = new Map(cells.map((cell) => [`${cell.layer} ${cell.column}`, cell]));
    const layerCount = Math.max(0, ...cells.map((cell) => cell.layer)) + 1;
    const limit = Math.max(1e-9, ...cells.map((cell) => Math.abs(cell.score)));
    const availableWidth = Math.floor((container.clientWidth - ROW_LABEL_WIDTH) / columnLabels.length) - 1;
    const cellWidth = Math.min(Math.max(availableWidth, MIN_CELL_WIDTH), MAX_CELL_WIDTH);
    const hasIntervals = cellWidth >= INTERVAL_CELL_WIDTH;
    const getLayer = (row) => layerCount - 1 - row;

    function getCell(row, column) {
      const cell = cellsByPosition.get(`${getLayer(row)} ${column}`);
      if (!cell)
        return { description: `Layer ${getLayer(row)}, ${axisTitle} ${columnLabels[column]}: not patched` };
      return {
        description: describeScore(cell),
        color: cell.score < 0 ? "var(--negative)" : "var(--positive)",
        intensity: Math.abs(cell.score) / limit,
        content: createScoreContent(cell, hasIntervals),
        span: cell.span,
        name: cell.name,
      };
    }

    document.querySelectorAll(".map-details").forEach((details, index) => {
      details.hidden = index !== select.selectedIndex;
    });
    getElement("map-legend").textContent = [
      `The scale runs to ±${formatDecimal(limit, 2)}, and a cell with no number rounds to zero.`,
      hasIntervals ? "Under each exact score is its 95% interval." : "",
      cells.some((cell) => !cell.exact) ? "Numbers in italics are estimates." : "",
    ].join(" ");
    const heatMap = createHeatMap({
      caption: `Rows: layer. Columns: ${axisTitle}.`,
      rowLabels: Array.from({ length: layerCount }, (_, row) => String(getLayer(row))),
      columnLabels: columnLabels.map(formatToken),
      cellWidth,
      getCell,
    });
    setChartContent(heatMap, HEAT_MAP_HINT);
  }

  restoreSelection(select);
  select.addEventListener("change", renderMap);
  addClickHandler("td", (cell) => selectHead(cell.dataset.name), container);
  renderOnResize(container, renderMap);
}
