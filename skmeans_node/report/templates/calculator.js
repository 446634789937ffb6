// It follows compute/reference.py, and a test compares the two in a browser.
"use strict";

const model = JSON.parse(document.getElementById("figures").textContent);
const FUNCTIONS = { log: Math.log, log1p: Math.log1p, sqrt: Math.sqrt, asinh: Math.asinh };
const DOMAINS = { log: "above 0", log1p: "above -1", sqrt: "of 0 or more" };
const LARGEST = 1e100;

function numberIn(text) {
  if (/^[+-]?[1-9]\d{0,2},\d{3}$/.test(text)) throw "The comma may mark decimals or thousands. Write 1234 or 1.234.";
  const plain = text.replace("−", "-").replace(",", ".");
  if (!/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain)) throw "Type a plain number, such as 12.5.";
  if (Math.abs(plain) > LARGEST) throw "This number is too large.";
  return Number(plain);
}

function featuresOf(field, text) {
  const { function: name, period, low, high } = field.transform;
  if (text === "") return Array(field.levels.length || (period ? 2 : 1)).fill(NaN);
  if (field.levels.length) return field.levels.map((level) => Number(level === text));
  const value = Math.min(Math.max(numberIn(text), low ?? -Infinity), high ?? Infinity);
  if (period) return [Math.sin, Math.cos].map((wave) => wave((2 * Math.PI * (value % period)) / period));
  const feature = name ? FUNCTIONS[name](value) : value;
  if (!Number.isFinite(feature)) throw `The model takes only numbers ${DOMAINS[name]} here.`;
  return [feature];
}

function oddness(field, text) {
  if (text === "" || !field.ordinary) return "";
  const [value, [low, high]] = [numberIn(text), field.ordinary];
  if (low <= value && value <= high) return "";
  const side = value < low ? `below ${field.ordinaryText[0]}` : `above ${field.ordinaryText[1]}`;
  return `Out of the ordinary: few of the model's people lie ${side}. Check the value and its unit.`;
}

function read(field, at) {
  const typed = document.getElementById(`field-${at}`).value;
  const text = field.levels.length ? typed : typed.trim();
  try {
    return { features: featuresOf(field, text), remark: oddness(field, text), isGiven: text !== "" };
  } catch (remark) {
    return { remark, isGiven: true };
  }
}

function label(cells) {
  const point = cells.flatMap((cell) => cell.features).map((x, at) => (isNaN(x) ? (model.gapValues?.[at] ?? x) : x));
  const squares = (center) => point.reduce((sum, x, at) => sum + (((x - center[at]) / model.scale[at]) ** 2 || 0), 0);
  const ranked = model.centers.map((center, cluster) => ({ cluster, distance: Math.sqrt(squares(center)) }));
  ranked.sort((one, other) => one.distance - other.distance);
  // A category counts once among the cells, however many levels it has.
  const count = (some) => some.reduce((sum, cell) => sum + (model.fields[cells.indexOf(cell)].transform.period ? 2 : 1), 0);
  const stretch = model.gapValues ? 1 : count(cells) / count(cells.filter((cell) => cell.isGiven));
  const [own, next] = ranked;
  const distance = own.distance * Math.sqrt(stretch);
  return { cluster: own.cluster, distance, next: next?.cluster, margin: next && next.distance - own.distance };
}

function show(texts) {
  for (const id of ["cluster", "description", "margin", "doubts"]) document.getElementById(id).textContent = texts[id] ?? "";
}

function update() {
  const cells = model.fields.map(read);
  const result = document.getElementById("result");
  cells.forEach((cell, at) => (document.getElementById(`remark-${at}`).textContent = cell.remark));
  for (const name of Object.keys(result.dataset)) delete result.dataset[name];
  const named = (is) => model.fields.filter((_, at) => is(cells[at])).map((field) => field.name).join(", ");
  if (cells.some((cell) => !cell.features)) return show({ cluster: "No cluster", doubts: `Correct ${named((cell) => !cell.features)}.` });
  const nGiven = cells.filter((cell) => cell.isGiven).length;
  if (!nGiven) return show({ cluster: "No cluster yet", description: "Type at least one value." });

  const found = label(cells);
  const isOutlier = found.distance > model.outlierLimits[found.cluster];
  Object.assign(result.dataset, { cluster: found.cluster, distance: found.distance, margin: found.margin ?? "", outlier: isOutlier });
  const doubts = [
    nGiven < cells.length && `This rests on ${nGiven} of ${cells.length} values, and the others could change it.`,
    isOutlier && "This person lies further from the centre than nearly all of the cluster, so it may not describe them.",
    cells.some((cell) => cell.remark) && `Out of the ordinary: ${named((cell) => cell.remark)}.`,
  ];
  show({
    cluster: model.titles[found.cluster],
    description: model.descriptions[found.cluster] && `What stands out in it: ${model.descriptions[found.cluster]}.`,
    margin: found.next === undefined ? "" :
      `The margin is ${found.margin.toFixed(2)}: so much nearer is this person to its centre than to the next ` +
      `(${model.titles[found.next]}). Near 0, the two are about equally near.`,
    doubts: doubts.filter(Boolean).join(" "),
  });
}

document.addEventListener("input", update);
document.addEventListener("reset", () => setTimeout(update));
document.addEventListener("submit", (event) => event.preventDefault());
update();
