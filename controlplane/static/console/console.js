// Conveniences only: every page works without this.
"use strict";

document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-submit-on-change] select")) {
    target.form.requestSubmit();
  }
  if (target.matches("[data-select-all]")) {
    target.form.querySelectorAll("[name=selected]").forEach((box) => (box.checked = target.checked));
  }
});

// A quote follows the fields that it depends on. A late answer to an earlier question is dropped.
const QUOTE_TIMEOUT_MS = 15000;
let latestQuestion;
document.addEventListener("input", async ({ target }) => {
  const quote = target.form?.querySelector("[data-quote]");
  const asked = quote?.dataset.asked.split(" ");
  if (!asked?.includes(target.name)) return;
  const question = (latestQuestion = new URLSearchParams([...new FormData(target.form)].filter(([name]) => asked.includes(name))));
  const response = await fetch(`${quote.dataset.quote}&${question}`, { signal: AbortSignal.timeout(QUOTE_TIMEOUT_MS) }).catch(() => null);
  const answer = response?.ok && !response.redirected && new DOMParser().parseFromString(await response.text(), "text/html");
  if (question === latestQuestion) {
    quote.replaceChildren(...(answer ? answer.querySelector("[data-quote]").childNodes : ["The price can't be worked out now."]));
  }
});

document.addEventListener("click", async ({ target }) => {
  document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = menu.contains(target)));
  if (target.dataset.copy) {
    const source = document.getElementById(target.dataset.copy);
    getSelection().selectAllChildren(source);
    // Browsers offer the clipboard only over HTTPS. Elsewhere the text is at least selected.
    if (navigator.clipboard) {
      await navigator.clipboard.writeText(source.textContent);
      target.textContent = "Copied";
    }
  }
});

// A double click would show the answer to the second sending, and lose a secret that the first one showed.
const DOUBLE_CLICK_MS = 2000;
const sentAt = new WeakMap();
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method === "post" && event.timeStamp - sentAt.get(form) < DOUBLE_CLICK_MS) {
    event.preventDefault();
  } else {
    sentAt.set(form, event.timeStamp);
  }
});

// On a narrow screen an open section would push the page down.
if (matchMedia("(max-width: 860px)").matches) {
  document.querySelectorAll("aside details").forEach((section) => Object.assign(section, { open: false, name: "section" }));
}

const tip = Object.assign(document.createElement("div"), { className: "tip", hidden: true });
document.body.append(tip);

function showTip({ target }) {
  const subject = target.closest("[data-tip]");
  tip.hidden = !subject;
  if (subject) {
    tip.textContent = subject.getAttribute("aria-label");
    const box = subject.getBoundingClientRect();
    const left = box.left + (box.width - tip.offsetWidth) / 2;
    const rightmost = document.documentElement.clientWidth - tip.offsetWidth - 8;
    tip.style.left = `${Math.max(8, Math.min(left, rightmost))}px`;
    tip.style.top = `${scrollY + box.top - tip.offsetHeight - 6}px`;
  }
}
document.addEventListener("mouseover", showTip);
document.addEventListener("focusin", showTip);
