from dashboards.files import FOLDER, render

for name, text in render().items():
    (FOLDER / name).write_text(text, "utf-8")
    print(f"Wrote {FOLDER / name}")
