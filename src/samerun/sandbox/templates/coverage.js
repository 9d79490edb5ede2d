const [p, n, play, bars] = ["p", "n", "play", "bars"].map((id) => document.getElementById(id));
const write = (id, text) => (document.getElementById(id).textContent = text);
const chance = (value) => (value > 0 && value < 1e-4 ? value.toExponential(2) : value.toFixed(4));
const isValid = () => p.validity.valid && n.validity.valid;
let timer = null;

// One draw at a time, as in Pascal's triangle: no factorial to overflow, and no approximation.
function binomial(rate, draws) {
  let chances = [1];
  for (let draw = 0; draw < draws; draw++) {
    chances = [...chances, 0].map((same, hits) => same * (1 - rate) + (chances[hits - 1] ?? 0) * rate);
  }
  return chances;
}

function draw() {
  document.getElementById("refusal").hidden = isValid();
  document.getElementById("odds").hidden = bars.hidden = !isValid();
  if (!isValid()) return;
  const chances = binomial(p.valueAsNumber, n.valueAsNumber);
  write("expected", Number((p.valueAsNumber * n.valueAsNumber).toPrecision(10)));
  write("none", chance(chances[0]));
  write("some", chances[0] > 0 && chances[0] < 1e-4 ? "over 0.9999" : chance(1 - chances[0]));
  const shown = chances.slice(0, Math.max(11, chances.findLastIndex((value) => value > 1e-4) + 1));
  const tallest = Math.max(...shown);
  const labelEvery = shown.length <= 14 ? 1 : 5 * Math.ceil(shown.length / 40);
  bars.replaceChildren(...shown.map((value, hits) => {
    const bar = Object.assign(document.createElement("div"), { title: `${hits}: ${chance(value)}` });
    bar.style.height = `${(100 * value) / tallest}%`;
    if (hits % labelEvery === 0) bar.append(Object.assign(document.createElement("span"), { textContent: hits }));
    return bar;
  }));
}

function pause() {
  clearInterval(timer);
  timer = null;
  play.textContent = "Play";
}

function step() {
  if (!isValid() || n.valueAsNumber >= Number(n.max)) return pause();
  n.stepUp();
  draw();
}

p.oninput = n.oninput = draw;
document.getElementById("step").onclick = () => (pause(), step());
document.getElementById("reset").onclick = () => {
  pause();
  for (const input of [p, n]) input.value = input.defaultValue;
  draw();
};
play.onclick = () => {
  if (timer) return pause();
  timer = setInterval(step, 250);
  play.textContent = "Pause";
};
draw();
