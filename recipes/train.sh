#!/bin/sh
# Trains the bundled models in the current folder: sh train.sh DATA. Run it again to resume.
set -eu
data=$(realpath "$1")
ln -sfn "$data" data
[ -e recipes ] || ln -s "$(dirname "$(realpath "$0")")" recipes
python recipes/tables.py data

# Images from other sources, as class folders. The model cards report on them; nothing is trained on them.
mkdir -p other-labs/benign other-labs/adenocarcinoma whole-eyes/normal whole-eyes/glaucoma
ln -sf "$data"/nct-crc/NORM/* other-labs/benign
ln -sf "$data"/nct-crc/TUM/* other-labs/adenocarcinoma
ln -sf "$data"/fundus-whole/*_h.jpg "$data"/fundus-whole/*_dr.jpg whole-eyes/normal
ln -sf "$data"/fundus-whole/*_g.jpg whole-eyes/glaucoma

[ -e colon-classifier ] || alterscope train classifier data/colon -o colon-classifier \
  --classes benign,adenocarcinoma --class-weights benign=3 --augmentation histology --window 160 --steps 600 \
  --patience 0 --external other-labs --about recipes/colon.md
[ -e colon-drawn ] || alterscope train generator data/colon -o colon-drawn --classifier colon-classifier \
  --augmentation histology --steps 12000
[ -e colon-first ] || alterscope train refusal epithelium.csv -o colon-first --classifier colon-drawn \
  --refuse other-tissue.csv --lenient benign --augmentation histology --about recipes/colon-refusal.md
[ -e colon-second ] || alterscope train generator data/colon -o colon-second --classifier ./colon-first \
  --from ./colon-first --close-ups close-ups.csv --augmentation histology --classifier-weight 0.05 --steps 2000
refine_colon() {
  alterscope train generator data/colon -o colon --classifier ./colon-second --from ./colon-second --preset one-gpu \
    --close-ups close-ups.csv --augmentation histology --classifier-weight 0.12 --batch 4 --steps "$1" \
    --learning-rate 7e-4 --about recipes/colon-generator.md --force
}
[ -e colon ] || refine_colon 1000
# This goes on from that run's checkpoint, with the learning rate raised again.
grep -q -e '--steps 1600' colon/README.md || refine_colon 1600

# The steps below use the locator's filters that are installed, not these.
[ -e optic_disc.safetensors ] || python recipes/locator.py data optic_disc.safetensors

# A model of one camera, whose generator the final one starts from.
[ -e acrima-classifier ] || alterscope train classifier data/glaucoma -o acrima-classifier \
  --classes normal,glaucoma --patience 0
[ -e acrima ] || alterscope train generator data/glaucoma -o acrima --classifier acrima-classifier \
  --classifier-weight 0.4 --batch 4 --steps 3000
[ -e glaucoma-classifier ] || alterscope train classifier eyes.csv -o glaucoma-classifier \
  --classes normal,glaucoma --arch compact_dinov2.lvd142m --crop 0.75 --locator optic-disc --augmentation fundus \
  --learning-rate 5e-5 --patience 0 --external whole-eyes --about recipes/glaucoma.md
[ -e glaucoma-first ] || alterscope train generator eyes.csv -o glaucoma-first --classifier glaucoma-classifier \
  --from ./acrima --augmentation fundus --classifier-weight 1 --batch 4 --steps 120
[ -e glaucoma ] || alterscope train generator eyes.csv -o glaucoma --classifier ./glaucoma-first \
  --from ./glaucoma-first --augmentation fundus --classifier-weight 0.5 --batch 4 --steps 450 --learning-rate 7e-4

# 144 px is the multiple of 16 nearest to a tile's 150, so a pixel is 0.495 * 150 / 144 microns.
[ -e tissue-classifier ] || alterscope train classifier tissues.csv -o tissue-classifier --size 144 --window 96 \
  --microns-per-pixel 0.516 --augmentation slide --steps 300 --patience 0 --about recipes/tissue.md
[ -e tissue ] || alterscope train generator tissues.csv -o tissue --classifier tissue-classifier \
  --from ./colon-first --augmentation slide --classifier-weight 0.3 --batch 12 --steps 2000
