const laneButtons = document.querySelectorAll("button.lane");
for (const button of laneButtons) {
  button.addEventListener("click", () => {
    const chosen = button.ariaPressed === "true" ? null : button.dataset.lane;
    for (const other of laneButtons) other.ariaPressed = String(other.dataset.lane === chosen);
    for (const row of document.querySelectorAll("#differences tr[data-lane]")) {
      row.hidden = chosen !== null && row.dataset.lane !== chosen;
    }
  });
}

document.querySelector("#search")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  const matches = (text) => text.toLowerCase().includes(wanted);
  for (const cause of document.querySelectorAll("details")) {
    const rows = [...cause.querySelectorAll("tr")];
    const whole = matches(cause.querySelector("summary").textContent);
    for (const row of rows) row.hidden = !whole && !matches(row.cells[0].title + row.textContent);
    cause.hidden = rows.every((row) => row.hidden);
  }
});
