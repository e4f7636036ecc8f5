#!/bin/sh
# Trains the bundled models in the current folder: sh train.sh DATA. Run it again to resume.
set -eu
data=$(realpath "$1")
ln -sfn "$data" data
[ -e recipes ] || ln -s "$(dirname "$(realpath "$0")")" recipes

# Images from other sources, as class folders. The model cards report on them; nothing is trained on them.
mkdir -p other-labs/benign other-labs/adenocarcinoma whole-eyes/normal whole-eyes/glaucoma
ln -sf "$data"/nct-crc/NORM/* other-labs/benign
ln -sf "$data"/nct-crc/TUM/* other-labs/adenocarcinoma
ln -sf "$data"/fundus-whole/*_h.jpg "$data"/fundus-whole/*_dr.jpg whole-eyes/normal
ln -sf "$data"/fundus-whole/*_g.jpg whole-eyes/glaucoma

[ -e glaucoma ] || alterscope train classifier data/glaucoma -o glaucoma --classes normal,glaucoma \
  --locator optic-disc --external whole-eyes --about recipes/glaucoma.md
[ -e colon-classifier ] || alterscope train classifier data/colon -o colon-classifier \
  --classes benign,adenocarcinoma --augmentation histology --window 160 --steps 500 \
  --external other-labs --about recipes/colon.md
[ -e colon ] || alterscope train generator data/colon -o colon --classifier colon-classifier \
  --augmentation histology --steps 6500
