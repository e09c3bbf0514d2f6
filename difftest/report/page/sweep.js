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

// A number matches only a whole number, so that 97 does not find 1970.
function pattern(text) {
  const literal = text.replace(/[^\w\s]/g, "\\$&").replace(/\s+/g, "\\s+");
  return new RegExp(literal.replace(/^\d/, "(?<!\\d)$&").replace(/\d$/, "$&(?!\\d)"));
}

// The words count as a phrase if any case has that, and otherwise one by one.
function filter() {
  const wanted = find("#search").value.toLowerCase().trim();
  const chosen = cases.filter(({ cause }) => (chosenCause ?? cause) === cause);
  const having = (patterns) => chosen.filter(({ text }) => patterns.every((each) => each.test(text)));
  matching = having([pattern(wanted)]);
  if (!matching.length) matching = having(wanted.split(/\s+/).map(pattern));
  find("#matches").textContent = `${matching.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")}`;
  find("#cases").replaceChildren();
  showMore();
}

function sort() {
  cases.sort(ORDERS[find("#order").value]);
  filter();
}

chooseOne(findAll(".causes button"), (cause) => {
  chosenCause = cause;
  filter();
});
find("#order").addEventListener("change", sort);
find("#search").addEventListener("input", filter);
find("#more").addEventListener("click", showMore);
addEventListener("pageshow", () => setTimeout(sort)); // after Back, the browser fills the controls in again
sort();
