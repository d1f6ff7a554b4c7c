// One step for the videos and the cursor of every curve.
const slider = document.querySelector("#step");
const button = document.querySelector("#play");
const images = [...document.querySelectorAll("img")];
let timer = null;

function show(step) {
  slider.value = step;
  document.querySelector("output").textContent = step;
  for (const image of images) image.src = image.dataset.base + step;
  const across = (1000 * step) / Math.max(1, slider.max);
  for (const cursor of document.querySelectorAll(".cursor")) cursor.setAttribute("d", `M${across},0v100`);
}

function toggle() {
  button.textContent = timer ? "Play" : "Pause";
  if (timer) return (timer = void clearInterval(timer));
  const began = performance.now(), first = +slider.value;
  timer = setInterval(() => {
    const due = first + Math.round(((performance.now() - began) / 1000) * button.dataset.rate);
    if (images.every((image) => image.complete)) show(due % (+slider.max + 1));
  }, 33);
}

button.addEventListener("click", toggle);
slider.addEventListener("input", () => {
  if (timer) toggle();
  show(+slider.value);
});
show(0);
