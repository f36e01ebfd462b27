"""Print each installed Python package with its licence and the files that hold the text, for the image's NOTICE."""

import re
from importlib import metadata

print("package", "version", "licence", "texts", sep="\t")
for package in sorted(metadata.distributions(), key=lambda package: package.name.lower()):
    about = package.metadata
    classified = [line.rpartition(":: ")[2] for line in about.get_all("Classifier", []) if line.startswith("License")]
    # The oldest of the three fields often holds the whole text.
    licence = about.get("License-Expression") or ", ".join(classified) or about.get("License", "").partition("\n")[0]
    texts = [
        str(file.locate()) for file in package.files or [] if re.match(r"(?i)licen[cs]e|copying|notice", file.name)
    ]
    print(package.name, package.version, licence or "n/a", " ".join(texts) or "n/a", sep="\t")
