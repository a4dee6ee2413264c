// All that would make it unsafe to delete the source.

const CONCERNS_PER_PAGE = 10;
const NAMES_SHOWN = 20;

/** What there is to say against deleting a dataset that a run has met. */
function concernsOf({ status, reason, warnings, safety, history }) {
  const { parts, bytes } = safety.not_in_dest;
  const lacking = `; DEST lacks the rows of ${counted(parts, "part")} (${sizeText(bytes)})`;
  return [
    status === "failed" && reason,
    status === "stale" && (parts ? reason.replace(/\.$/, "") + lacking : reason),
    ...warnings,
    ...history.shown.map((event) => event.problem),
  ].filter(Boolean);
}

/** Each is a function that gives a subject and what is the matter with it. */
function concernRows(lake) {
  const having = (status) => lake.datasets.filter((dataset) => dataset.status === status);
  const rowsForEach = (datasets) =>
    datasets
      .filter((dataset) => concernsOf(dataset).length)
      .map((dataset) => () => [datasetLink(dataset), concernsOf(dataset)]);

  // Before the first run this is every dataset, so they share a row.
  function sharedRow(status) {
    const names = having(status).map((dataset) => dataset.name);
    const subject = `${counted(names.length, "dataset")} ${lake.labels[status]}`;
    const some = { shown: names.slice(0, NAMES_SHOWN), total: names.length };
    const row = () => [button("button.link", subject, () => listGroup(status)), [someNames(some)]];
    return names.length && row;
  }

  function unmigratedPathsRow({ shown, total }) {
    const subject = el("strong", `${counted(total, "path")} in no dataset`);
    const described = shown.map(({ path, reason }) => `${path} (${reason})`);
    return [subject, [["Not migrated: ", someNames({ shown: described, total })]]];
  }

  return [
    ...lake.problems.map((problem) => () => [el("strong", "A record in DEST"), [problem]]),
    ...rowsForEach(having("failed")),
    sharedRow("new"),
    sharedRow("skipped"),
    lake.not_migrated.total && (() => unmigratedPathsRow(lake.not_migrated)),
    ...rowsForEach(lake.datasets.filter((dataset) => dataset.status !== "failed")),
  ].filter(Boolean);
}

function showAttention(lake) {
  const rows = concernRows(lake);
  const draw = (start, end) =>
    rows.slice(start, end).map((row) => {
      const [subject, texts] = row();
      return el("div.concern", subject, el("div", texts.map((text) => el("div", text))));
    });
  byId("attention").hidden = !rows.length;
  paged(byId("concerns"), rows.length, CONCERNS_PER_PAGE, "item", draw);
  printWhole(byId("concerns"), () => draw(0, rows.length));
}
