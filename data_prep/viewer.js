// One step drives the videos, and the cursor and the value of every curve.
const [player, slider, number, button, form, error] = [".player", "#step", "#number", "#play", "#mark", "#error"].map(
  (selector) => document.querySelector(selector),
);
const [images, outputs, cursors] = ["img", "output", ".cursor"].map((tag) => [...document.querySelectorAll(tag)]);
let timer = null, values = null;

function show(wanted) {
  slider.value = wanted;
  const step = +slider.value;
  number.value = step;
  for (const image of images) image.src = image.dataset.base + step;
  for (const cursor of cursors) cursor.setAttribute("d", `M${(1000 * step) / Math.max(1, slider.max)},0v100`);
  if (!values) return;
  for (const output of outputs) output.value = +values[step * outputs.length + +output.dataset.dim].toPrecision(7);
}

function toggle() {
  button.textContent = timer ? "Play" : "Pause";
  if (timer) return (timer = void clearInterval(timer));
  const began = performance.now(), first = +slider.value;
  timer = setInterval(() => {
    const due = first + Math.round(((performance.now() - began) / 1000) * player.dataset.rate);
    if (images.every((image) => image.complete)) show(due % (+slider.max + 1));
  }, 33);
}

function seek(step) {
  if (timer) toggle();
  show(step);
}

function point(event) {
  const box = event.currentTarget.getBoundingClientRect();
  if (event.buttons || event.type === "click") seek(Math.round(((event.clientX - box.left) / box.width) * slider.max));
}

// Only the status is replaced, so the step, "Previous" and "Next" stay as they were.
async function mark(event) {
  event.preventDefault();
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const response = await fetch(form.action, { method: "POST", body }).catch(() => null);
  if (response?.ok) {
    document.querySelector("#status").innerHTML = await response.text();
    error.textContent = form.elements.reason.value = "";
  } else if (response?.status === 409) error.textContent = await response.text();
  else error.textContent = "Nothing was saved. Check that dpdt view is running, and reload this page.";
}

button.addEventListener("click", toggle);
form.addEventListener("submit", mark);
for (const input of [slider, number]) input.addEventListener("input", () => input.value && seek(+input.value));
for (const plot of document.querySelectorAll("svg")) plot.onclick = plot.onpointermove = point;
show(0);
fetch(player.dataset.values).then(async (response) => {
  values = new Float32Array(await response.arrayBuffer());
  show(slider.value);
});
