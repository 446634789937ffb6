// Every page works without this script. It keeps pages current, and spares the reader what does not apply.
"use strict";

const REFRESH_MS = 1000;
const served = new Map(); // each live region as the node last sent it

function adapt(root) {
  for (const time of root.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  }
  for (const frame of root.querySelectorAll("iframe")) {
    frame.addEventListener("load", () => fit(frame));
    fit(frame);
  }
}

function fit(frame) {
  const body = frame.contentDocument?.body;
  if (body?.childElementCount) {
    new ResizeObserver(() => (frame.style.height = `${body.offsetHeight + 4}px`)).observe(body);
  }
}

// A region is replaced only if it changed, so that typed text and the keyboard's place are kept.
function update(region, fresh) {
  const html = fresh.innerHTML;
  region.toggleAttribute("data-live", fresh.hasAttribute("data-live"));
  if (html === served.get(region.id)) return;
  served.set(region.id, html);
  const focused = region.contains(document.activeElement) ? document.activeElement.outerHTML : null;
  region.replaceChildren(...fresh.childNodes);
  adapt(region);
  [...region.querySelectorAll("a, button, input")].find((each) => each.outerHTML === focused)?.focus({ preventScroll: true });
}

async function refresh() {
  const regions = document.querySelectorAll("[data-live]");
  if (!regions.length) return;
  if (!document.hidden) {
    const response = await fetch(location.href).catch(() => null);
    if (response?.status === 401) return location.reload();
    if (response?.redirected) return location.replace(response.url);
    const text = response?.ok ? await response.text().catch(() => null) : null;
    const offline = document.getElementById("offline");
    offline.hidden = text !== null;
    offline.textContent = text === null ? "The node does not answer, so this page may be out of date." : "";
    const page = new DOMParser().parseFromString(text ?? "", "text/html");
    for (const region of regions) {
      const fresh = page.getElementById(region.id);
      if (fresh) update(region, fresh);
    }
  }
  setTimeout(refresh, REFRESH_MS);
}

function showWhatApplies() {
  for (const field of document.querySelectorAll("[data-with-model], [data-clustering]")) {
    const { elements } = field.closest("form");
    const lacksNeed = field.dataset.needs && elements[field.dataset.needs].value !== field.dataset.value;
    const isUnused = "clustering" in field.dataset && elements.describe.checked;
    const hasModel = elements.apply.value || elements["apply-typed"].value.trim();
    const isDecided = { refused: hasModel, refit: hasModel && !elements.refit.checked }[field.dataset.withModel];
    field.hidden = Boolean(lacksNeed || isUnused || isDecided) && !field.matches(".faulty");
  }
}

document.addEventListener("change", showWhatApplies);
document.addEventListener("submit", (event) => {
  const form = event.target;
  // A second click would submit a second job, and spend the allowance twice.
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) event.preventDefault();
  else form.ariaBusy = "true";
});
addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
  showWhatApplies();
});

for (const region of document.querySelectorAll("[data-live]")) served.set(region.id, region.innerHTML);
adapt(document);
setTimeout(refresh, REFRESH_MS);
