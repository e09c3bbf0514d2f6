const PAGE = 50; // cases become elements only as they are asked for, so that any number stays quick
const standings = JSON.parse(find("#standings").textContent);
const cases = (await unpack("#sweep-data")).map(([cause, name, reason, command, seconds]) => {
  const standing = standings.causes[cause];
  return { cause, name, reason, command, seconds, standing, text: `${standing} ${name} ${reason}`.toLowerCase() };
});
const ORDERS = {
  cause: (left, right) => left.cause - right.cause,
  name: ((collator) => (left, right) => collator.compare(left.name, right.name))(new Intl.Collator("en", { numeric: true })),
  time: (left, right) => right.seconds - left.seconds,
};
let chosenCause = null;
let matching = [];

function caseElement(each) {
  const element = find("#case").content.cloneNode(true);
  const fill = (selector, textContent) => Object.assign(element.querySelector(selector), { textContent });
  fill(".badge", each.standing).classList.add(standings.tones[each.standing]);
  fill(".name", each.name);
  fill(".hint", `${each.seconds.toFixed(3)} s`);
  fill(".reason", each.reason);
  fill(".command code", each.command).parentElement.hidden = !each.command;
  return element;
}

function showMore() {
  const shown = find("#cases").childElementCount;
  find("#cases").append(...matching.slice(shown, shown + PAGE).map(caseElement));
  find("#more").hidden = shown + PAGE >= matching.length;
}

function filter() {
  const words = find("#search").value.toLowerCase().split(/\s+/);
  matching = cases.filter(({ cause, text }) => (chosenCause ?? cause) === cause && words.every((word) => text.includes(word)));
  find("#matches").textContent = `${matching.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")}`;
  find("#cases").replaceChildren();
  showMore();
}

chooseOne(findAll(".causes button"), (cause) => {
  chosenCause = cause;
  filter();
});
find("#order").addEventListener("change", ({ target }) => {
  cases.sort(ORDERS[target.value]);
  filter();
});
find("#search").addEventListener("input", filter);
find("#more").addEventListener("click", showMore);
filter();
