// The dialog with one dataset's checks, files and history.

// An outcome that is not here is a fault.
const OUTCOME_COLOURS = {
  published: "current",
  verified: "current",
  retired: "vanished",
  expired: "vanished",
  pruned: "skipped",
  rolled_back: "stale",
};

function showDetails(lake) {
  const dialog = byId("details");
  watch(["dataset"], (name) => {
    const dataset = lake.datasets.find((item) => item.name === name);
    if (!dataset) return dialog.close();
    fill(byId("details-name"), name);
    fill(byId("details-body"), datasetDetails(lake, dataset));
    dialog.showModal();
    dialog.scrollTop = 0;
  });
  dialog.addEventListener("close", () => {
    if (choices.dataset && !dialog.open) choose({ dataset: "" });
  });
}

function datasetDetails(lake, dataset) {
  const { version, history, warnings } = dataset;
  const saysMore = dataset.reason !== lake.labels[dataset.status];
  const historyItem = (event) => (event.problem ? unreadableItem(event) : eventItem(event));
  return [
    el("p", badge(lake, dataset), " ", saysMore && dataset.reason),
    warnings.length && el("ul.warnings", warnings.map((warning) => el("li", warning))),
    version && [el("dl.tiles", safetyTiles(dataset.safety)), versionDetails(dataset)],
    el("h3", "History"),
    history.total
      ? el("ol.history", history.shown.map(historyItem))
      : el("p.quiet", "The audit trail has no entry for it."),
    andMore(history, "earlier event"),
  ];
}

function andMore({ shown, total }, noun) {
  const left = total - shown.length;
  return left && el("p.quiet", `The audit trail has ${counted(left, noun)}.`);
}

const checkItem = ({ name, passed, detail }) =>
  el(
    "li",
    el(passed ? "strong.passed" : "strong.not-passed", passed ? "✓ Passed" : "✗ Failed"),
    el("span", capital(name.replace("_", " "))),
    el("span.quiet", detail),
  );

function versionDetails(dataset) {
  const { id, created, source_url, figures, notes, checks, files } = dataset.version;
  const fileRow = (file) =>
    el(
      "tr",
      el("td", el("code", file.path), el("div.quiet", "SHA-256 ", el("code", file.sha256))),
      el("td.number", number(file.rows)),
      el("td.number", sizeText(file.size)),
    );
  const toLineage = () => goTo("lineage", { dataset: "", search: "", only: dataset.name });
  return [
    el("h3", "Published version"),
    el(
      "p.quiet",
      [el("code", id), ` was made at ${when(created)} from ${counted(figures.parts, "part")} in `],
      el("code", source_url),
    ),
    el(
      "dl.tiles",
      tiles(
        ["Rows", number(figures.rows)],
        ["Columns", `${number(figures.source_columns)} → ${number(figures.columns)}`],
        ["Size", `${sizeText(figures.source_bytes)} → ${sizeText(figures.output_bytes)}`],
        ["Map keys", number(figures.keys)],
        figures.key_density !== null && ["Key density", percent(figures.key_density)],
        ["Time", timeText(secondsOf(dataset))],
      ),
    ),
    notes.length && el("ul", notes.map((note) => el("li", note))),
    el("p.not-printed", button("button", "Show its column lineage", toLineage)),
    el("h3", "Checks on this version"),
    el("ul.checks", checks.map(checkItem)),
    el("h3", "Files"),
    table(
      [el("th", "Path in DEST"), el("th.number", "Rows"), el("th.number", "Size")],
      files.shown.map(fileRow),
    ),
    andMore(files, "more file"),
  ];
}

function unreadableItem({ problem }) {
  return el("li", el("div.badge", swatch("failed", "Unreadable entry")), el("div", problem));
}

function eventItem(event) {
  const colour = OUTCOME_COLOURS[event.outcome] ?? "failed";
  const shape = `${counted(event.rows, "row")}, ${counted(event.columns, "column")}`;
  const change = ([kind, names]) =>
    el("div", `${counted(names.total, "column")} ${kind}: `, someNames(names));
  const settings = Object.entries(event.settings).map(([k, v]) => `${k} = ${JSON.stringify(v)}`);
  return el(
    "li",
    el(
      "div",
      el("span.badge", swatch(colour, capital(event.outcome.replace("_", " ")))),
      ` ${when(event.time)}`,
      event.version && `: ${shape}, ${counted(event.checks_passed, "check")} passed`,
    ),
    event.parts && !event.message.includes(event.parts) && el("div", event.parts),
    event.message && el("div", event.message),
    event.failed_checks.length && el("ul.checks", event.failed_checks.map(checkItem)),
    Object.entries(event.schema_changes).map(change),
    settings.length && el("div", "Settings: ", el("code", settings.join(", "))),
    el(
      "div.quiet",
      ["Run ", el("code", event.run_id)],
      event.version && [", version ", el("code", event.version)],
    ),
  );
}
