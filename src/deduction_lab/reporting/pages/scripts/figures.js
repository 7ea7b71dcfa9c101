// Saves and enlarges figures.

const MIN_ENLARGED_WIDTH = 200;
const dialog = getElement("enlarged");
const enlargedImage = dialog.querySelector("img");

addClickHandler("[data-save-figure]", (button) => {
  const extension = button.dataset.saveFigure;
  const id = `${button.closest("figure").dataset.figure}.${extension}`;
  const base64 =
    extension === "png" ? getElement(id).src.split(",")[1] : getElement(`data:${id}`).textContent;
  downloadFile(id.replace(/^draw_/, ""), decodeBase64(base64));
});

// The dialog opens with the figure's whole width in view. It has its own history entry, so Back only closes it.
addClickHandler("[data-enlarge]", (element) => {
  const { src, alt } = element.closest("figure").querySelector("img");
  history.pushState({ isEnlarged: true }, "");
  dialog.showModal();
  Object.assign(enlargedImage, { src, alt, width: enlargedImage.parentElement.clientWidth });
});
addClickHandler("[data-zoom]", (button) => {
  enlargedImage.width = Math.max(MIN_ENLARGED_WIDTH, enlargedImage.width * button.dataset.zoom);
});
addClickHandler("[data-close]", () => dialog.close());
addEventListener("popstate", () => dialog.close());
dialog.addEventListener("close", () => history.state?.isEnlarged && history.back());

viewListeners.push((view) => {
  for (const image of view.querySelectorAll("[data-copy-of]"))
    image.src = getElement(image.dataset.copyOf).src;
});
