// Building elements and wording figures. Text only ever enters the page as text nodes.

const byId = (id) => document.getElementById(id);
const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);

/** `el("td.number", child, ...)`. A child is a node, text or a list of those; falsy is left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

function button(selector, label, action) {
  const element = el(selector, label);
  element.addEventListener("click", action);
  return element;
}

const titled = (element, title) => Object.assign(element, { title });

const NUMBER = new Intl.NumberFormat("en-US");
const number = (value) => NUMBER.format(value);
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const when = (time) => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Rounded down, so that 100% means all. */
function percent(fraction) {
  return fraction > 0 && fraction < 0.01 ? "<1%" : `${Math.floor(fraction * 100 + 1e-9)}%`;
}

function sizeText(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  let power = 0;
  for (; bytes >= 999.5 && power < units.length - 1; power++) bytes /= 1000;
  return `${bytes.toFixed(power && bytes < 100 ? 1 : 0)} ${units[power]}`;
}

function timeText(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const secondsOf = (dataset) => sum(Object.values(dataset.version.figures.seconds), (s) => s);

/** Each is a name, a value and perhaps a remark. */
function tiles(...all) {
  return all.filter(Boolean).map(([name, value, remark]) => {
    return el("div", el("dt", name), el("dd", value), remark && el("dd.quiet", remark));
  });
}

/** One stretch of a bar, as wide as its fraction of the whole. */
function stretch(colour, fraction, title) {
  const element = titled(el(`span.${colour}`), title);
  element.style.width = `${100 * fraction}%`;
  return fraction > 0 && element;
}

const swatch = (colour, label) => el("span", el(`i.swatch.${colour}`), label);

function table(headings, rows) {
  return el("div.scroll", el("table", el("thead", el("tr", headings)), el("tbody", rows)));
}

/** Shows `total` things a page at a time. `draw(start, end)` gives one page. */
function paged(container, total, size, noun, draw, start = 0) {
  const end = Math.min(start + size, total);
  const turn = (label, to) => {
    const element = button("button", label, () => {
      paged(container, total, size, noun, draw, to);
      const enabled = [...container.querySelectorAll(".pager button:enabled")];
      (enabled.find((other) => other.textContent === label) ?? enabled[0]).focus();
    });
    return Object.assign(element, { disabled: to < 0 || to >= total });
  };
  const range = total > size ? `${number(start + 1)} to ${number(end)} of ` : "";
  const pager = el(
    "div.pager",
    el("span.quiet", total ? range + counted(total, noun) : `No ${noun} matches.`),
    total > size && [turn("Previous", start - size), turn("Next", end)],
  );
  fill(container, total && draw(start, end), pager);
}

/** Paper has no Next button, so a paged list gives way to what `drawAll` gives while printing. */
function printWhole(container, drawAll) {
  let onScreen;
  addEventListener("beforeprint", () => {
    onScreen ??= [...container.childNodes];
    fill(container, drawAll());
  });
  addEventListener("afterprint", () => {
    if (onScreen) fill(container, onScreen);
    onScreen = null;
  });
}

/** The first few of `total` names, and how many more there are. */
function someNames({ shown, total }) {
  const more = total - shown.length;
  return [el("code", shown.join(", ")), more && ` and ${number(more)} more`];
}

const wordsOf = (text) => text.toLowerCase().split(/\s+/).filter(Boolean);
