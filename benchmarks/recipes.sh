#!/usr/bin/env bash
# Makes the study behind one row of docs/recipes.md. Run `dvc repro` in it afterwards.
# usage: recipes.sh NAME DATA_FOLDER STUDY [--set KEY=VALUE]...
set -eu
name=$1 data=$2 study=$3
shift 3
case $name in
dcsnet)
    fit='epochs: 3, min_steps: 0, batch_size: 128, lr: 0.001, weight_decay: 0, schedule: constant'
    options=(--recipe dcsnet --data "$data/lung-histology/labels.csv" --set "teachers={
        resnet50: {model: resnet50.a1_in1k, $fit}, resnet18: {model: resnet18.a1_in1k, $fit},
        efficientnet_b0: {model: efficientnet_b0.ra_in1k, $fit}, mobilenetv2: {model: mobilenetv2_100.ra_in1k, $fit}}")
    for rank in 1 2 3 4; do options+=(--set "students.dcsnet-$rank.epochs=12"); done ;;
autoeus)
    options=(--recipe autoeus --data "$data/blood-cells/labels.csv" --set students.autoeus.epochs=15) ;;
teaching-assistant)
    options=(--recipe teaching-assistant --data "$data/lung-ct"
        --set 'ingest.label_map={adenocarcinoma_left.lower.lobe_T2_N0_M0_Ib: adenocarcinoma,
            large.cell.carcinoma_left.hilum_T2_N2_M0_IIIa: large.cell.carcinoma,
            squamous.cell.carcinoma_left.hilum_T1_N2_M0_IIIa: squamous.cell.carcinoma}'
        --set teachers.vgg19=null --set teachers.swin=null --set teachers.cct.epochs=30
        --set teachers.vit.model=vit_tiny_patch16_224.augreg_in21k_ft_in1k --set teachers.vit.epochs=30
        --set teachers.vit.lr=0.0001
        --set students.assistant.model=resnet18.a1_in1k --set students.assistant.pretrained=true
        --set students.assistant.epochs=30 --set students.cnn.epochs=30) ;;
emtkd-cardiac)
    options=(--recipe emtkd --data "$data/cardiac-mri/labels.csv" --set target_domain=sunnybrook
        --set 'ingest.label_map={NOR: normal, DCM: diseased, HCM: diseased, MINF: diseased, RV: diseased}') ;;
emtkd-blood)
    options=(--recipe emtkd --data "$data/blood-cells/labels.csv" --set target_domain=jiangxi
        --set preprocess.labels_per_class=5) ;;
few-labels)
    options=(--data "$data/blood-cells/labels.csv" --set 'ingest.domains=[barcelona]' --set preprocess.labels_per_class=10) ;;
private)
    options=(--data "$data/blood-cells/labels.csv" --set target_domain=barcelona --set privacy.epsilon=8) ;;
*)
    echo "unknown name: $name" >&2
    exit 2 ;;
esac
meddistill init "$study" "${options[@]}" "$@"
