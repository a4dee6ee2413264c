// The list of datasets.

const DATASETS_PER_PAGE = 15;
const BY_URGENCY = ["failed", "stale", "warned", "new", "current", "vanished", "skipped"];

// What the list can be narrowed to, beside a status.
const GROUPS = {
  warned: { label: "With warnings", has: (dataset) => colourOf(dataset) === "warned" },
  dropped: { label: "A rule dropped data", has: (dataset) => dataset.dropped_data },
  unverified: {
    label: "Not all verified",
    has: ({ safety }) => safety.verified.parts < allParts(safety),
  },
  deletable: { label: "Parts may be deleted", has: ({ safety }) => safety.deletable.parts },
};

const isIn = (group, dataset) => dataset.status === group || GROUPS[group]?.has?.(dataset);
const listGroup = (group) => goTo("datasets", { filter: "", status: group });
const datasetLink = ({ name }) => button("button.link", name, () => choose({ dataset: name }));

/** What the status alone would hide. */
function remarksOn({ status, version, warnings }) {
  return [
    status === "failed" && version && "figures as published",
    warnings.length && counted(warnings.length, "warning"),
  ].filter(Boolean);
}

/** Each has a heading, a `key` to sort by, a `cell`, and the classes of its cells. */
function datasetColumns(lake) {
  const places = new Map(lake.datasets.map((dataset, place) => [dataset, place]));
  const numeric = (heading, value, text) => ({
    heading,
    classes: ".number",
    isDescending: true,
    key: (dataset) => -(value(dataset) ?? -1),
    cell: (dataset) => (value(dataset) == null ? "" : text(value(dataset), dataset)),
  });
  const size = (heading, bytes) => numeric(heading, (dataset) => bytes(dataset) || null, sizeText);
  const notPrinted = (column) => ({ ...column, classes: `${column.classes}.not-printed` });
  const figure = (name) => (dataset) => dataset.version?.figures[name];
  return [
    { heading: "Dataset", classes: "", key: (dataset) => places.get(dataset), cell: datasetLink },
    {
      heading: "Status",
      classes: "",
      key: (dataset) => BY_URGENCY.indexOf(colourOf(dataset)),
      cell: (d) => [badge(lake, d), remarksOn(d).map((text) => el("div.quiet", text))],
    },
    numeric("Rows", figure("rows"), number),
    notPrinted(numeric("Columns", figure("columns"), number)),
    size("Source", (dataset) => dataset.source_bytes),
    size("Output", figure("output_bytes")),
    numeric(
      "Parts verified",
      ({ version, safety }) => version && safety.verified.parts / (allParts(safety) || 1),
      (_, { safety }) => `${number(safety.verified.parts)} of ${number(allParts(safety))}`,
    ),
    size("May be deleted", ({ safety }) => safety.deletable.bytes),
    size("Only in DEST", ({ safety }) => safety.only_in_dest.bytes),
    size("Awaits pruning", ({ safety }) => safety.prunable_bytes),
    notPrinted(numeric("Key density", figure("key_density"), percent)),
    notPrinted(numeric("Time", (dataset) => dataset.version && secondsOf(dataset), timeText)),
    numeric(
      "Published",
      (dataset) => dataset.version && Date.parse(dataset.version.created),
      (_, { version }) => titled(el("span", version.created.slice(0, 10)), when(version.created)),
    ),
  ];
}

function showDatasets(lake) {
  const container = byId("dataset-list");
  const columns = datasetColumns(lake);
  let sortedBy = columns[1];
  let isReversed = false;
  let listed = [];

  function sortBy(column) {
    isReversed = column === sortedBy && !isReversed;
    sortedBy = column;
    draw();
    container.querySelector("th[aria-sort] button").focus();
  }

  function heading(column) {
    const sorter = button("button.plain", column.heading, () => sortBy(column));
    const cell = el(`th${column.classes}`, sorter);
    const rises = Boolean(column.isDescending) === isReversed;
    if (column === sortedBy) cell.setAttribute("aria-sort", rises ? "ascending" : "descending");
    return cell;
  }

  const row = (dataset) => el("tr", columns.map((c) => el(`td${c.classes}`, c.cell(dataset))));
  const rows = (start, end) => table(columns.map(heading), listed.slice(start, end).map(row));
  // Chromium repeats the headings on each sheet only if they hold no button.
  const plainHeadings = columns.map((column) => el(`th${column.classes}`, column.heading));

  function draw() {
    const words = wordsOf(choices.filter ?? "");
    listed = lake.datasets
      .filter((dataset) => !choices.status || isIn(choices.status, dataset))
      .filter((dataset) => words.every((word) => dataset.name.toLowerCase().includes(word)))
      .sort((a, b) => (sortedBy.key(a) - sortedBy.key(b)) * (isReversed ? -1 : 1));
    paged(container, listed.length, DATASETS_PER_PAGE, "dataset", rows);
  }

  fill(
    byId("dataset-status"),
    new Option("Any status", ""),
    Object.entries(lake.labels).map(([status, label]) => new Option(capital(label), status)),
    Object.entries(GROUPS).map(([group, { label }]) => new Option(label, group)),
  );
  bind(byId("dataset-search"), "filter");
  bind(byId("dataset-status"), "status");
  watch(["filter", "status"], draw);
  printWhole(container, () => table(plainHeadings, listed.map(row)));
}
