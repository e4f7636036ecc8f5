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

[ -e colon-classifier ] || alterscope train classifier data/colon -o colon-classifier \
  --classes benign,adenocarcinoma --class-weights benign=3 --augmentation histology --window 160 --steps 600 \
  --external other-labs --about recipes/colon.md
[ -e colon ] || alterscope train generator data/colon -o colon --classifier colon-classifier \
  --augmentation histology --steps 12000
[ -e glaucoma-classifier ] || alterscope train classifier data/glaucoma -o glaucoma-classifier \
  --classes normal,glaucoma --locator optic-disc --external whole-eyes --about recipes/glaucoma.md
[ -e glaucoma ] || alterscope train generator data/glaucoma -o glaucoma --classifier glaucoma-classifier \
  --classifier-weight 0.4 --batch 4 --steps 3000
