// The view lives in the address, so that it survives a reload, Back, and being sent to someone.

const SETTLE_MS = 200; // browsers limit how often the address may change

const address = {
  // A notebook's frame has no address of its own.
  usable: window === window.top,
  read: () => Object.fromEntries(new URLSearchParams(location.hash.slice(1))),

  /** Record `view`, whose empty parts are left out; with `isStep`, Back returns to the one before. */
  write(view, isStep = false) {
    clearTimeout(this.timer);
    const hash = `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
    if (this.usable && hash !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", hash);
  },

  /** For changes that come in bursts, such as typing: ten are recorded at once, and then only the last. */
  update(currentView) {
    clearTimeout(this.timer);
    const recent = (this.recent ?? []).filter((time) => performance.now() - time < 10 * SETTLE_MS);
    if (recent.length >= 10) {
      this.timer = setTimeout(() => this.write(currentView()), SETTLE_MS);
    } else {
      this.recent = [...recent, performance.now()];
      this.write(currentView());
    }
  },
};
