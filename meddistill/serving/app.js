// File and class names reach the page through textContent alone, so they stay text.
const input = document.getElementById("files");
const drop = document.getElementById("drop");

const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const percent = (share) => (share > 0.999 ? ">99.9%" : `${(100 * share).toFixed(1)}%`);

async function ask(file, query) {
  if (file.size > input.dataset.limit) throw new Error(`The file is past the limit of ${input.dataset.limit / 2 ** 20} MiB.`);
  const body = new FormData();
  body.append("file", file);
  const response = await fetch(`api/predict?${query}`, { method: "POST", body }).catch(() => {
    throw new Error("The server does not answer, or this is not a file.");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer.predictions;
}

function show(card, prediction) {
  const part = (name) => card.querySelector(`.${name}`);
  card.className = prediction.unfamiliar ? "warn" : "good";
  part("image").src = prediction.image;
  part("heat").src = prediction.gradcam;
  part("unfamiliar").hidden = !prediction.unfamiliar;
  part("label").textContent = prediction.label;
  part("confidence").textContent = prediction.unfamiliar ? "" : `Calibrated confidence ${percent(prediction.confidence)}`;
  part("slice-number").textContent = prediction.slice;
  const likeliest = Object.entries(prediction.probabilities).sort((a, b) => b[1] - a[1]).slice(0, 8);
  part("outweighed").hidden = prediction.unfamiliar || likeliest[0][1] <= prediction.confidence;
  part("bars").replaceChildren(...likeliest.flatMap(([name, share]) => [
    element("span", { textContent: name }),
    element("progress", { value: share }),
    element("span", { className: "share", textContent: percent(share) }),
  ]));
  part("shap").replaceChildren(...(prediction.shap ?? []).map(({ label, image }) => {
    const figure = element("figure");
    figure.append(element("img", { src: image, alt: "SHAP values" }), element("figcaption", { textContent: label }));
    return figure;
  }));
  part("legend").hidden = !prediction.shap;
  card.querySelector("button").hidden = Boolean(prediction.shap);
}

async function classify(file) {
  const card = document.getElementById("card").content.firstElementChild.cloneNode(true);
  const part = (name) => card.querySelector(`.${name}`);
  const fail = (error) => {
    card.className = "bad";
    Object.assign(part("status"), { textContent: error.message, hidden: false });
  };
  part("name").textContent = file.name;
  document.getElementById("results").prepend(card);

  const predictions = await ask(file, "explain=gradcam").catch(fail);
  if (!predictions) return;
  const slice = part("slice");
  slice.max = predictions.length - 1;
  slice.value = predictions.length >> 1;
  part("slices").hidden = predictions.length === 1;
  (slice.oninput = () => show(card, predictions[slice.value]))();
  (part("opacity").oninput = () => (part("heat").style.opacity = part("opacity").value))();
  card.querySelector("button").onclick = async ({ target }) => {
    const index = slice.value, title = target.textContent;
    Object.assign(target, { disabled: true, textContent: "Explaining…" });
    await ask(file, `explain=shap&slice=${index}`).then(([explained]) => {
      predictions[index] = explained;
      slice.oninput();
    }, fail);
    Object.assign(target, { disabled: false, textContent: title });
  };
  part("status").hidden = true;
  part("result").hidden = false;
}

input.onchange = () => {
  [...input.files].reverse().forEach(classify);
  input.value = "";
};
document.ondragover = (event) => {
  event.preventDefault();
  drop.classList.add("over");
};
document.ondragleave = () => drop.classList.remove("over");
document.ondrop = (event) => {
  event.preventDefault();
  drop.classList.remove("over");
  [...event.dataTransfer.files].reverse().forEach(classify);
};
