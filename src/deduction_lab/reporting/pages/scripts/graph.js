// Draws the graph of edges and the faithfulness curve as SVG. edges.js decides what they show.

// Each input of a node has its own color and bend, so that edges between the same two nodes stay apart.
const EDGE_INPUTS = {
  q: { name: "query", color: BLUE, bend: -1 },
  k: { name: "key", color: "#029e73", bend: 1 },
  v: { name: "value", color: "#cc78bc", bend: 0.35 },
  "": { name: "other", color: "#de8f05", bend: -0.5 },
};
const [NODE_WIDTH, NODE_HEIGHT, NODE_SPACING, LAYER_HEIGHT] = [36, 24, 39, 54];
const [MIN_EDGE_WIDTH, MAX_EDGE_WIDTH, MAX_BEND] = [0.6, 7, 70];
const EDGE_DASHES = "5 3";

const getEdgeScore = (edge) => edge.exactScore ?? edge.score;
const getEndpoints = (edge) => [edge.sender, edge.receiver];

/**
 * Returns the graph's size and each node's [x, y]. A node is as near to its preferred `offset` as its row allows.
 * The graph is wider than `availableWidth` only if one row has too many nodes to fit.
 */
function computeLayout(names, availableWidth) {
  const { nodes } = charts.graph;
  const rows = new Map();
  for (const name of names) rows.set(nodes[name].level, [...(rows.get(nodes[name].level) ?? []), name]);
  const margin = NODE_SPACING / 2;
  const width = Math.max(availableWidth, ...[...rows.values()].map((row) => row.length * NODE_SPACING));
  const positions = new Map();
  for (const [level, row] of rows) {
    row.sort((first, second) => nodes[first].offset - nodes[second].offset);
    let minimumX = margin;
    row.forEach((name, index) => {
      const maximumX = width - margin - (row.length - 1 - index) * NODE_SPACING;
      const preferredX = margin + nodes[name].offset * (width - 2 * margin);
      const x = Math.min(Math.max(preferredX, minimumX), maximumX);
      positions.set(name, [x, (charts.graph.layerCount - level) * LAYER_HEIGHT + NODE_HEIGHT]);
      minimumX = x + NODE_SPACING;
    });
  }
  return { width, height: (charts.graph.layerCount + 1) * LAYER_HEIGHT + 2 * NODE_HEIGHT, positions };
}

/** The path is a parabola in two halves, so that `marker-mid` draws an arrowhead between them. */
function computeEdgePath(edge, { positions, width }) {
  const [[startX, startY], [endX, endY]] = getEndpoints(edge).map((name) => positions.get(name));
  const length = Math.hypot(endX - startX, endY - startY);
  const bend = (EDGE_INPUTS[edge.input].bend * Math.min(MAX_BEND, 20 + length / 4)) / length;
  const controlX = Math.min(Math.max((startX + endX) / 2 + bend * (startY - endY), 0), width);
  const controlY = (startY + endY) / 2 + bend * (endX - startX);
  const half = [(startX + controlX) / 2, (startY + controlY) / 2];
  const middle = [(startX + 2 * controlX + endX) / 4, (startY + 2 * controlY + endY) / 4];
  return `M ${startX} ${startY} Q ${half.join(" ")} ${middle.join(" ")} T ${endX} ${endY}`;
}

function createArrowhead([input, { color }]) {
  const geometry = { viewBox: "0 0 10 10", refX: 5, refY: 5, markerWidth: 13, markerHeight: 13 };
  return createSvgElement(
    "marker",
    { id: `arrow-${input}`, orient: "auto", markerUnits: "userSpaceOnUse", ...geometry },
    createSvgElement("path", {
      d: "M 0 0 L 10 5 L 0 10 Z",
      fill: color,
      stroke: "#fff",
      "stroke-width": 0.8,
    }),
  );
}

/** Widths are relative to the largest score among `edges`. The strongest edges are drawn last. */
function createEdgeElements(edges, layout, describeEdge) {
  const limit = Math.max(1e-9, ...edges.map((edge) => Math.abs(getEdgeScore(edge))));
  return edges.toReversed().map((edge) => {
    const weight = Math.sqrt(Math.abs(getEdgeScore(edge)) / limit);
    return createSvgElement("path", {
      class: "edge",
      d: computeEdgePath(edge, layout),
      stroke: EDGE_INPUTS[edge.input].color,
      "stroke-width": MIN_EDGE_WIDTH + (MAX_EDGE_WIDTH - MIN_EDGE_WIDTH) * weight ** 1.5,
      "stroke-dasharray": getEdgeScore(edge) < 0 ? EDGE_DASHES : "none",
      "marker-mid": `url(#arrow-${edge.input})`,
      opacity: edges.length < 60 ? 0.9 : 0.25 + 0.75 * weight,
      "data-description": describeEdge(edge),
    });
  });
}

function createNodeElement(name, [x, y], { description, isSelected, isDimmed }) {
  const { label, title, isHead } = charts.graph.nodes[name];
  const fill = name in charts.roles ? "#ffe9a8" : isHead ? "#fff" : "#e3e3e3";
  const box = { x: -NODE_WIDTH / 2, y: -NODE_HEIGHT / 2, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 8 };
  return createSvgElement(
    "g",
    {
      class: isDimmed ? "node dimmed" : "node",
      transform: `translate(${x} ${y})`,
      role: "button",
      tabindex: isSelected ? 0 : -1,
      "aria-label": title,
      "aria-pressed": isSelected,
      "data-name": name,
      "data-description": description,
    },
    createSvgElement("rect", { ...box, fill }),
    createSvgElement("text", {}, label),
  );
}

/** Returns the nearest node in the direction of an arrow key. Left and right step through every node, row by row. */
function findNeighborNode(element, columnStep, rowStep) {
  const getPosition = (node) => node.transform.baseVal[0].matrix;
  const nodes = [...element.parentElement.querySelectorAll(".node")].map((node) => {
    const [start, end] = [getPosition(element), getPosition(node)];
    return { node, deltaX: end.e - start.e, deltaY: end.f - start.f };
  });
  if (columnStep) {
    nodes.sort((first, second) => first.deltaY - second.deltaY || first.deltaX - second.deltaX);
    return nodes[nodes.findIndex(({ node }) => node === element) + columnStep]?.node;
  }
  const compareDistances = (first, second) =>
    Math.abs(first.deltaY) - Math.abs(second.deltaY) || Math.abs(first.deltaX) - Math.abs(second.deltaX);
  return nodes.filter(({ deltaY }) => deltaY * rowStep > 0).sort(compareDistances)[0]?.node;
}

function createGraphLegend() {
  const createEntry = (text, stroke, dashes = "none") => {
    const line = { x2: 22, y1: 4, y2: 4, stroke, "stroke-width": 3, "stroke-dasharray": dashes };
    const sample = createSvgElement("svg", { width: 22, height: 8 }, createSvgElement("line", line));
    return createElement("span", {}, sample, text);
  };
  return [
    ...Object.entries(EDGE_INPUTS).map(([input, { name, color }]) =>
      createEntry(input ? `into a ${name}` : "into another node or the logits", color),
    ),
    createEntry("harms the answer", "#555", EDGE_DASHES),
  ];
}

/** Returns the curve of faithfulness by size, on a logarithmic axis. Each circuit's column has its `data-index`. */
function createCurve(selectedCircuit, width) {
  const [height, left, right, top, bottom] = [200, 44, width - 24, 10, 160];
  const circuits = charts.graph.circuits.filter(
    ({ size, faithfulness }) => size > 0 && faithfulness !== null,
  );
  const logSizes = circuits.map(({ size }) => Math.log10(size));
  const values = circuits.flatMap(({ faithfulness, low, high }) => [faithfulness, low ?? 0, high ?? 0]);
  const [minLog, maxLog] = [Math.min(...logSizes) - 0.05, Math.max(...logSizes) + 0.05];
  const [minValue, maxValue] = [Math.min(0, ...values), Math.max(1, ...values)];
  const scaleX = (size) => left + ((Math.log10(size) - minLog) / (maxLog - minLog)) * (right - left);
  const scaleY = (value) => bottom - ((value - minValue) / (maxValue - minValue)) * (bottom - top);
  const listPoints = (key) =>
    circuits.map((circuit) => `${scaleX(circuit.size)},${scaleY(circuit[key] ?? circuit.faithfulness)}`);
  const createLabel = (x, y, anchor, text) => createSvgElement("text", { x, y, "text-anchor": anchor }, text);

  const valueTicks = (maxValue - minValue < 4 ? [0, 0.5, 1] : [minValue, maxValue]).flatMap((value) => [
    createSvgElement("line", { x1: left, x2: right, y1: scaleY(value), y2: scaleY(value), stroke: "#ddd" }),
    createLabel(left - 6, scaleY(value), "end", formatPercent(value)),
  ]);
  const sizeTicks = [1, 10, 100, 1e3, 1e4, 1e5, 1e6]
    .filter((size) => Math.log10(size) >= minLog && Math.log10(size) <= maxLog)
    .map((size) => createLabel(scaleX(size), bottom + 12, "middle", formatNumber(size)));
  const markers = circuits.map((circuit, index) => {
    const [x, y] = [scaleX(circuit.size), scaleY(circuit.faithfulness)];
    const [start, end] = [-1, 1].map((step) => (x + scaleX((circuits[index + step] ?? circuit).size)) / 2);
    const style = circuit === selectedCircuit ? { r: 7, fill: "#d55e00" } : { r: 3, fill: BLUE };
    const [hitStart, hitEnd] = [index ? start : 0, index < circuits.length - 1 ? end : width];
    return createSvgElement(
      "g",
      { "data-index": charts.graph.circuits.indexOf(circuit) },
      createSvgElement("rect", { x: hitStart, width: hitEnd - hitStart, height, fill: "transparent" }),
      createSvgElement("circle", { cx: x, cy: y, ...style }),
    );
  });
  const band = [...listPoints("low"), ...listPoints("high").reverse()];
  return createSvgElement(
    "svg",
    { width, height },
    ...valueTicks,
    ...sizeTicks,
    createLabel(width / 2, height - 10, "middle", "faithfulness by number of edges, with its 95% interval"),
    createSvgElement("polygon", { points: band.join(" "), fill: BLUE, opacity: 0.2 }),
    createSvgElement("polyline", {
      points: listPoints("faithfulness").join(" "),
      fill: "none",
      stroke: BLUE,
    }),
    ...markers,
  );
}
