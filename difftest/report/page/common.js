const find = (selector) => document.querySelector(selector);
const findAll = (selector) => [...document.querySelectorAll(selector)];

async function unpack(selector) {
  const bytes = Uint8Array.from(atob(find(selector).textContent), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// At most one of the buttons is pressed. `choose` is told its index, or null.
function chooseOne(buttons, choose) {
  for (const [index, button] of buttons.entries()) {
    button.addEventListener("click", () => {
      const chosen = button.ariaPressed === "true" ? null : index;
      for (const [other, each] of buttons.entries()) each.ariaPressed = String(other === chosen);
      choose(chosen);
    });
  }
}

// How far an arrow key moves in a grid; 0 for any other key.
function arrowStep(event, columns) {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key] ?? 0;
  if (step) event.preventDefault();
  return step;
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches("button.copy")) return;
  getSelection().selectAllChildren(target.previousElementSibling);
  // The clipboard API is closed to a notebook's frame.
  target.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  setTimeout(() => (target.textContent = "Copy"), 1500);
});

// In a notebook's frame, following a link would load the notebook there.
document.addEventListener("click", (event) => {
  if (!event.target.matches("a[href^='#']")) return;
  event.preventDefault();
  const row = find(event.target.getAttribute("href"));
  for (const each of findAll(".linked")) each.classList.remove("linked");
  row.classList.add("linked");
  row.scrollIntoView({ block: "center" });
});
