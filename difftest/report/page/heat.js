const map = await unpack("#heat-data");
const canvas = find("#heat");
const rows = map.places.length / map.columns;
// In canvas pixels, two to a CSS pixel. Cells are square unless that would leave a sliver.
const square = 2 * Math.min(24, Math.floor(576 / Math.max(rows, map.columns)));
const [wide, tall] = [map.columns, rows].map((cells) => Math.max(square, Math.min(48, Math.floor(320 / cells))));
let chosenCell = Math.max(0, map.levels.findIndex((level) => level > 1));

const storeOf = (cell) => map.writers[cell] && map.stores[map.writers[cell][0]];
const TILES = {
  workgroups: ([dispatch, workgroup]) => `${dispatch} ${workgroup}`,
  waves: ([dispatch, workgroup, wave]) => `${dispatch} ${workgroup} ${wave}`,
  instructions: ([dispatch, , , , pc]) => `${dispatch} ${pc}`,
};

function colour(name) {
  canvas.style.color = `var(--${name})`;
  return getComputedStyle(canvas).color;
}

const corner = (cell) => [(cell % map.columns) * wide, Math.floor(cell / map.columns) * tall];

function drawBorders(pen) {
  const tileOf = TILES[find("#borders")?.value];
  if (!tileOf) return;
  const tiles = map.places.map((_, cell) => storeOf(cell) && tileOf(storeOf(cell)));
  pen.fillStyle = colour("text");
  for (const [cell, tile] of tiles.entries()) {
    const [x, y] = corner(cell);
    if (x && tile !== tiles[cell - 1]) pen.fillRect(x - 2, y, 4, tall);
    if (y && tile !== tiles[cell - map.columns]) pen.fillRect(x, y - 2, wide, 4);
  }
}

function draw() {
  [canvas.width, canvas.height] = [map.columns * wide, rows * tall];
  canvas.style.width = `${canvas.width / 2}px`;
  const pen = canvas.getContext("2d");
  const colours = Array.from({ length: 8 }, (_, level) => colour(`level-${level}`));
  const gap = Math.min(wide, tall) >= 16 ? 1 : 0;
  for (const [cell, level] of map.levels.entries()) {
    pen.fillStyle = colours[level];
    if (level >= 0) pen.fillRect(...corner(cell), wide - gap, tall - gap);
  }
  drawBorders(pen);
  const [x, y] = corner(chosenCell);
  pen.lineWidth = 6;
  pen.strokeStyle = colour("accent");
  pen.strokeRect(x - 1, y - 1, wide + 2, tall + 2);
}

function elementName(place) {
  const index = [];
  for (const extent of map.shape.toReversed()) {
    index.unshift(place % extent);
    place = Math.floor(place / extent);
  }
  return `${map.buffer}[${index}]`;
}

function writerFacts(cell) {
  if (!map.stores) return [["Stored by", "not traced"]];
  if (!storeOf(cell)) return [["Stored by", "nothing"]];
  const [dispatch, workgroup, wave, step, pc, instruction] = storeOf(cell);
  const lane = map.writers[cell][1];
  const place = `wave ${wave} of workgroup ${workgroup}${dispatch ? ` of dispatch ${dispatch}` : ""}`;
  return [
    [map.labels[0] === "A" ? "In A, stored by" : "Stored by", `${lane < 0 ? "" : `lane ${lane} of `}${place}`],
    ["With", instruction],
    ["At", `pc 0x${pc.toString(16)}, step ${step}`],
  ];
}

function chooseCell(cell) {
  if (!(map.levels[cell] >= 0)) return;
  chosenCell = cell;
  const values = map.labels.map((label, side) => [label[0].toUpperCase() + label.slice(1), map.values[cell][side]]);
  const facts = [["Element", elementName(map.places[cell])], ...values, ...writerFacts(cell)];
  const nodes = facts.flat().map((text, nth) => Object.assign(document.createElement(nth % 2 ? "dd" : "dt"), { textContent: text }));
  find("#element").replaceChildren(...nodes);
  draw();
}

canvas.addEventListener("click", ({ offsetX, offsetY }) => {
  const column = Math.min(map.columns - 1, Math.floor((offsetX / canvas.clientWidth) * map.columns));
  chooseCell(Math.floor((offsetY / canvas.clientHeight) * rows) * map.columns + column);
});
canvas.addEventListener("keydown", (event) => chooseCell(chosenCell + arrowStep(event, map.columns)));
find("#borders")?.addEventListener("change", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
chooseCell(chosenCell);
