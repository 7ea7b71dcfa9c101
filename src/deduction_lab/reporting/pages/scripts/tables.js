// Displays and saves tables. DataTables displays each one, which is decoded only when it first becomes visible.

const PAGE_LENGTH = 25;
const PROSE_CHARACTER_COUNT = 60;
let dataTablesModule;

/** DataTables reads titles and cells as HTML. */
const escapeHtml = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const quoteCsvCell = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);

addClickHandler("[data-save-table]", async (button) => {
  const { fileName, columns } = await readPayload(button.dataset.saveTable);
  const formatLine = (getCell) => `${columns.map((column) => quoteCsvCell(getCell(column))).join(",")}\n`;
  const lines = columns[0].cells.map((_, row) => formatLine(({ cells }) => cells[row]));
  downloadFile(fileName, formatLine(({ title }) => title) + lines.join(""));
});

function formatNumericCell(text) {
  const value = Number(text);
  if (text === "" || !Number.isFinite(value)) return escapeHtml(text);
  return String(Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));
}

/** Tables name a head `a11.h10`, and the pages name it 11.10. A search matches either. */
const addHeadAliases = (text) => text.replace(/\ba(\d+)\.h(\d+)/g, "$1.$2 $&");

/** Returns a DataTables column. A row's data is only its index, by which each column looks up its own cell. */
function buildColumn({ title, isNumeric, cells }, isHighlighted) {
  // In the file, a leading apostrophe keeps a spreadsheet from evaluating a cell. It is not part of the text.
  const getText = (row) => cells[row].replace(/^'/, "");
  const getHtml = (row) => (isNumeric ? formatNumericCell(cells[row]) : escapeHtml(getText(row)));
  const getSortKey = (row) =>
    isNumeric && cells[row] !== "" ? Number(cells[row].replace("inf", "Infinity")) : getText(row);
  const getters = { sort: getSortKey, filter: (row) => addHeadAliases(getHtml(row)) };
  const isProse = cells.slice(0, 100).some((cell) => cell.length > PROSE_CHARACTER_COUNT);
  return {
    title: escapeHtml(title),
    type: isNumeric ? "num" : "string",
    className: [isHighlighted && "highlighted", isProse && "prose"].filter(Boolean).join(" "),
    data: ([row], purpose) => (getters[purpose] ?? getHtml)(row),
    orderSequence: isNumeric ? ["desc", "asc", ""] : ["asc", "desc", ""],
  };
}

async function showTable(container) {
  if (container.firstChild) return;
  const table = container.appendChild(createElement("table", { class: "compact hover row-border" }));
  dataTablesModule ??= readPayload("datatables").then(
    (source) => import(URL.createObjectURL(new Blob([source], { type: "text/javascript" }))),
  );
  const [{ default: DataTable }, { columns }] = await Promise.all([
    dataTablesModule,
    readPayload(container.dataset.table),
  ]);
  const highlighted = JSON.parse(container.dataset.highlightedColumns ?? "[]");
  const rows = container.dataset.rows ? JSON.parse(container.dataset.rows) : [...columns[0].cells.keys()];
  const getRank = ({ title }) =>
    highlighted.includes(title) ? highlighted.indexOf(title) : highlighted.length;
  const isLong = rows.length > PAGE_LENGTH;
  new DataTable(table, {
    data: rows.map((row) => [row]),
    columns: columns
      .sort((first, second) => getRank(first) - getRank(second))
      .map((column) => buildColumn(column, highlighted.includes(column.title))),
    order: [],
    autoWidth: false,
    pageLength: PAGE_LENGTH,
    paging: isLong,
    searching: isLong,
    info: isLong,
    language: { entries: { _: "rows", 1: "row" }, emptyTable: "This table has no rows." },
  });
}

function showVisibleTables(root) {
  for (const container of root.querySelectorAll("[data-table]")) {
    if (!container.closest("details:not([open]), [hidden]")) showTable(container);
  }
}

viewListeners.push(showVisibleTables);
document.addEventListener("toggle", (event) => showVisibleTables(event.target), true);
