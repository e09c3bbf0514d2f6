const NOTICES = { active: "is the same on both sides", inactive: "is inactive", differs: "differs, but its values are not listed" };
const lanes = findAll(".lanes button");

chooseOne(lanes, (lane) => {
  for (const row of findAll("#differences tr[data-lane]")) row.hidden = lane !== null && Number(row.dataset.lane) !== lane;
  const notice = find("#no-difference");
  if (notice) {
    notice.hidden = lane === null || Boolean(find("#differences tr[data-lane]:not([hidden])"));
    notice.cells[0].textContent = lane === null ? "" : `Lane ${lane} ${NOTICES[lanes[lane].className]}.`;
  }
  for (const row of lane === null ? [] : findAll("#operands tr[data-values]")) {
    row.querySelector("span span").textContent = lane;
    row.cells[1].textContent = JSON.parse(row.dataset.values)[lane];
  }
});

find(".lanes")?.addEventListener("keydown", (event) => {
  const columns = getComputedStyle(event.currentTarget).gridTemplateColumns.split(" ").length;
  const next = lanes[lanes.indexOf(event.target) + arrowStep(event, columns)];
  if (!next || next === event.target) return;
  for (const lane of lanes) lane.tabIndex = lane === next ? 0 : -1;
  next.focus();
});
