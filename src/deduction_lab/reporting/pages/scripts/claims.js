// Filters the list of claims by verdict.

const verdictOptions = [...getElement("verdict-filter").querySelectorAll("input")];

function filterClaims() {
  const verdict = verdictOptions.find((option) => option.checked).value;
  for (const claim of document.querySelectorAll("[data-verdict]")) {
    claim.hidden = verdict !== "" && claim.dataset.verdict !== verdict;
  }
}

const clearFilter = () => verdictOptions[0].click();

for (const option of verdictOptions) option.checked ||= option.value === controlState.get("verdict");
getElement("verdict-filter").addEventListener("change", filterClaims);
filterClaims();

// A link to all of a paper's claims, or to one claim, must not lead to entries that the filter hides.
addClickHandler("a[href^='#claims-']", clearFilter);
viewListeners.push((view, target) => target.hidden && clearFilter());
