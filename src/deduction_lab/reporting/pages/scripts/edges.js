// The edge view: a slider selects a circuit, and selecting a node lists and draws only its edges.

const [MAX_DRAWN_EDGES, OVERVIEW_EDGE_COUNT] = [400, 20];

const getNodeLabel = (name) => charts.graph.nodes[name].label;
const listNodes = (edges) => [...new Set(edges.flatMap(getEndpoints))];
const rankEdges = (edges) =>
  edges.toSorted((first, second) => Math.abs(getEdgeScore(second)) - Math.abs(getEdgeScore(first)));

function describeEdge(edge) {
  const input = edge.input ? ` (${EDGE_INPUTS[edge.input].name})` : "";
  const estimate = formatDecimal(edge.score);
  const score =
    edge.exactScore === null
      ? `estimated score ${estimate}`
      : `exact score ${formatDecimal(edge.exactScore)}, estimated as ${estimate}`;
  return `${getEndpoints(edge).map(getNodeLabel).join(" → ")}${input}: ${score}`;
}

function describeNode(name, edges) {
  const { title } = charts.graph.nodes[name];
  const countEdges = (end) => edges.filter((edge) => edge[end] === name).length;
  const counts = `${formatCount(countEdges("receiver"), "edge")} in, ${countEdges("sender")} out`;
  const role = name in charts.roles ? `; its role in the paper is ${charts.roles[name]}` : "";
  return `${title[0].toUpperCase()}${title.slice(1)}: ${counts}${role}.`;
}

/** Returns a table of `edges`, with a column of node buttons for each of `ends` ("sender", "receiver"). */
function createEdgeList(caption, edges, ends) {
  const createRow = (tag, cells) =>
    createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  const rows = edges.map((edge) => {
    const isExact = edge.exactScore !== null;
    return createRow("td", [
      ...ends.map((end) => createElement("button", { "data-name": edge[end] }, getNodeLabel(edge[end]))),
      edge.input ? EDGE_INPUTS[edge.input].name : "",
      createElement(isExact ? "b" : "i", {}, formatDecimal(getEdgeScore(edge))),
      isExact ? "exact" : "estimate",
    ]);
  });
  return createElement(
    "table",
    {},
    createElement("caption", {}, caption),
    createElement("thead", {}, createRow("th", [...ends, "input", "score", "kind"])),
    createElement("tbody", {}, ...rows),
  );
}

/** `edges` are ranked. Without a `selectedName` there is one list, of the strongest edges. */
function createEdgeLists(edges, selectedName) {
  if (!selectedName) {
    return [
      createEdgeList("The strongest edges", edges.slice(0, OVERVIEW_EDGE_COUNT), ["sender", "receiver"]),
    ];
  }
  const { title } = charts.graph.nodes[selectedName];
  const incoming = edges.filter(({ receiver }) => receiver === selectedName);
  const outgoing = edges.filter(({ sender }) => sender === selectedName);
  return [
    incoming.length && createEdgeList(`Senders into ${title}`, incoming, ["sender"]),
    outgoing.length && createEdgeList(`Receivers of ${title}`, outgoing, ["receiver"]),
  ].filter(Boolean);
}

/** Nodes keep their positions while the selection changes, so a second tap lands on the same node. */
function createGraph(circuitEdges, selectedName, availableWidth) {
  const isShown = (edge) => !selectedName || getEndpoints(edge).includes(selectedName);
  const drawnEdges = circuitEdges.filter(isShown).slice(0, MAX_DRAWN_EDGES);
  const connectedNames = listNodes(drawnEdges);
  const names = listNodes([...circuitEdges.slice(0, MAX_DRAWN_EDGES), ...drawnEdges]);
  const layout = computeLayout(names, availableWidth);
  const nodes = names.map((name) =>
    createNodeElement(name, layout.positions.get(name), {
      description: describeNode(name, circuitEdges),
      isSelected: name === selectedName,
      isDimmed: !connectedNames.includes(name),
    }),
  );
  return createSvgElement(
    "svg",
    { width: layout.width, height: layout.height, role: "group", "aria-label": "Graph of edges" },
    ...Object.entries(EDGE_INPUTS).map(createArrowhead),
    ...createEdgeElements(drawnEdges, layout, describeEdge),
    ...nodes,
  );
}

function describeGraph({ size, edgeIndices }) {
  return [
    `The model has ${formatCount(charts.graph.totalEdgeCount, "edge")}.`,
    "Arrows run from sender to receiver, up from the input, and a wider line has a larger score.",
    "A score is exact where the edge was patched by itself. The others are estimates, which can be far off.",
    size > MAX_DRAWN_EDGES ? `At most the best ${MAX_DRAWN_EDGES} edges are drawn.` : "",
    size > edgeIndices.length
      ? `Only the best ${formatNumber(edgeIndices.length)} are counted and listed.`
      : "",
    size ? "" : "At this size, no path leads from the input to the logits.",
    Object.keys(charts.roles).length ? "Yellow heads are those that the paper names." : "",
  ].join(" ");
}

function initializeEdges() {
  const { circuits, edges, nodes } = charts.graph;
  const [slider, select] = [getElement("size-slider"), getElement("node-select")];
  const [graph, curve, lists] = ["graph", "curve", "edge-lists"].map(getElement);
  const setGraphContent = initializeChart("graph", findNeighborNode);
  const listButton = createElement("button", {}, "Ranked list");
  const getCircuit = () => circuits[slider.value];
  const getCircuitEdges = () => rankEdges(getCircuit().edgeIndices.map((index) => edges[index]));

  function renderSelection() {
    const [circuitEdges, name] = [getCircuitEdges(), select.value];
    const focusedName = graph.contains(document.activeElement) && document.activeElement.dataset.name;
    const hint = name
      ? describeNode(name, circuitEdges)
      : "Choose a node to see only its edges, and again to see all.";
    setGraphContent(createGraph(circuitEdges, name, graph.clientWidth), hint, listButton);
    lists.replaceChildren(...createEdgeLists(circuitEdges, name));
    if (focusedName) graph.querySelector(`[data-name="${focusedName}"]`)?.focus({ preventScroll: true });
    // Scroll only the graph, and only sideways: the page must not move under the finger.
    const selectedBox = graph.querySelector("[aria-pressed=true]")?.getBoundingClientRect();
    const plot = graph.firstChild;
    const { left, right } = plot.getBoundingClientRect();
    if (selectedBox)
      plot.scrollLeft += Math.max(0, selectedBox.right - right) + Math.min(0, selectedBox.left - left);
  }

  function renderCircuit() {
    const circuit = getCircuit();
    const names = listNodes(getCircuitEdges()).sort(
      (first, second) =>
        nodes[first].level - nodes[second].level || nodes[first].offset - nodes[second].offset,
    );
    select.replaceChildren(
      new Option("every node", ""),
      ...names.map((name) => new Option(getNodeLabel(name), name)),
    );
    restoreSelection(select);
    const faithfulness = formatWithInterval(circuit.faithfulness, circuit, formatPercent);
    slider.ariaValueText = getElement("faithfulness").textContent =
      `${formatCount(circuit.size, "edge")}: faithfulness ${faithfulness}${circuit.isFound ? ", the chosen circuit" : ""}`;
    getElement("graph-note").textContent = describeGraph(circuit);
    curve.replaceChildren(createCurve(circuit, curve.clientWidth));
    renderSelection();
  }

  const savedIndex = controlState.get(slider.name);
  slider.value = Object.hasOwn(circuits, savedIndex)
    ? savedIndex
    : circuits.findIndex(({ isFound }) => isFound);
  getElement("graph-legend").append(...createGraphLegend());
  slider.addEventListener("input", renderCircuit);
  select.addEventListener("change", renderSelection);
  listButton.addEventListener("click", () => {
    lists.focus({ preventScroll: true });
    lists.scrollIntoView({ block: "start" });
  });
  addClickHandler("[data-index]", ({ dataset }) => changeControl(slider, dataset.index), curve);
  addClickHandler(
    ".node",
    ({ dataset: { name } }) => changeControl(select, name === select.value ? "" : name),
    graph,
  );
  addClickHandler(
    "button",
    ({ dataset }) => {
      changeControl(select, dataset.name);
      listButton.click();
    },
    lists,
  );
  renderOnResize(graph, renderCircuit);
}
