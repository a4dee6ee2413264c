// Finding where a key, path or column of the source went.

/** What a column is searched by. A path quotes its keys as JSON, but people type them plain. */
function searchText(source, name) {
  const plain = source.includes("\\") ? source.replace(/\\(["\\])/g, "$1") : "";
  return `${source} ${name} ${plain}`.toLowerCase();
}

/** A word as typed, and with `m['k']`, `m[k]` or `m.k` turned into the `m["k"]` of the lineage. */
function spellingsOf(word) {
  const quoted = word.replace(/\[([^\]"']+)\]/g, '["$1"]').replaceAll("'", '"');
  return [...new Set([word, quoted, quoted.replace(/\.([^.[]+)/g, '["$1"]')])];
}

/** A name with a slash around each of its words, so that `age` is not found in `usage`. */
const delimited = (name) => `/${name.toLowerCase().replace(/[^\p{L}\p{N}]+/gu, "/")}/`;

/** The places of the columns that match every word. */
function matching(columns, words) {
  const query = words.join(" ");
  // Datasets with one schema share its columns, which are then searched once.
  if (columns.query !== query) {
    // What has no type has no column, and only a remark for a name.
    columns.texts ??= columns.sources.map((source, place) => {
      return searchText(source, columns.types[place] && columns.names[place]);
    });
    columns.query = query;
    columns.places = [];
    const spelled = words.map(spellingsOf);
    columns.texts.forEach((text, place) => {
      const hasEveryWord = spelled.every((spellings) => spellings.some((s) => text.includes(s)));
      if (hasEveryWord) columns.places.push(place);
    });
  }
  return columns.places;
}

/** The places of the columns that may hold a key without naming it; at `path`, if there is one. */
function catchAlls(columns, path) {
  const liesBelow = (start) =>
    spellingsOf(path).some((s) => s.startsWith(`${start}[`) || s.startsWith(`${start}.`));
  return columns.catch_alls
    .filter(([, start]) => !path || liesBelow(start.toLowerCase()))
    .map(([place]) => place);
}

/** The folders with a match, each with the places of its columns; then those with a guess. */
function findColumns(lineage, words, dataset) {
  const asNames = words.map(delimited);
  const searched = lineage.folders
    .filter((folder) => !dataset || folder.dataset === dataset)
    .map((folder) => {
      const columns = lineage.columns[folder.columns];
      const name = (folder.delimited ??= delimited(folder.dataset + folder.suffix));
      // A word of the dataset's name narrows the search to it, and asks nothing of a column.
      const wanted = dataset ? words : words.filter((_, place) => !name.includes(asNames[place]));
      return { folder, columns, wanted, places: matching(columns, wanted) };
    });
  const matches = searched.filter(({ places }) => places.length);

  // A bare word could be a key of any map, so it is only guessed at when nothing has it.
  const path = words.find((word) => /.[.[]/.test(word));
  if (matches.length && !path) return matches;
  const answered = new Set(matches.map(({ folder }) => folder.dataset));
  const guesses = searched
    .filter(({ folder, wanted }) => wanted.length === 1 && !answered.has(folder.dataset))
    .map((item) => ({ ...item, places: catchAlls(item.columns, path), isGuess: true }));
  return [...matches, ...guesses.filter(({ places }) => places.length)];
}
