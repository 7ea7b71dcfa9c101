// Shows one view at a time: the one that contains the URL's fragment, so that links and the Back button work.

function showView() {
  const views = [...document.querySelectorAll(".view")];
  const fragmentElement = getElement(location.hash.slice(1));
  const target = fragmentElement?.closest(".view") ? fragmentElement : views[0];
  const currentView = target.closest(".view");
  for (const view of views) view.hidden = view !== currentView;
  const links = [...document.querySelectorAll(".navigation a")];
  const findLink = ({ id }) => links.find(({ hash }) => hash === `#${id}`);
  const currentLink = findLink(target) ?? findLink(currentView);
  for (const link of links) link.ariaCurrent = link === currentLink ? "page" : null;
  // An earlier history entry has the query of its own time.
  writeStateToUrl();
  for (const listener of viewListeners) listener(currentView, target);

  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  if (target !== currentView) target.scrollIntoView({ block: target.matches("li") ? "center" : "start" });
  else scrollTo(0, history.state?.scrollY ?? 0);
}

// The browser would restore the scroll position before the view is visible again.
history.scrollRestoration = "manual";
addClickHandler("a[href]", (link) => {
  history.replaceState({ scrollY: link.hash === location.hash ? 0 : scrollY }, "");
});
addEventListener("hashchange", showView);
showView();
