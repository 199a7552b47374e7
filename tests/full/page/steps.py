"""What a reader does on the page, and what they see."""

COUNT_PIXELS = """(canvas, colour) => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((_, at) => at % 4 === 0 && colour.every((part, n) => data[at + n] === part)).length;
}"""
DARKEST_RED, MAGENTA = [0x4D, 0x0A, 0x12], [0xFF, 0x2F, 0xE0]


def hover(page, panel, down, across):
    canvas = page.locator(f".panel.{panel} canvas")
    box = canvas.bounding_box()
    canvas.hover(position={"x": across * box["width"], "y": down * box["height"]})


def reading(page):
    return [page.locator(".index").inner_text(), *page.locator(".panel output").all_inner_texts()]


def names(page):
    return page.locator("#table td.name").all_inner_texts()
