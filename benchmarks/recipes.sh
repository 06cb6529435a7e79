#!/usr/bin/env bash
# Makes the study behind one row of docs/recipes.md. Run `dvc repro` in it afterwards.
# usage: recipes.sh NAME DATA_FOLDER STUDY [--set KEY=VALUE]...
set -eu
name=$1 data=$2 study=$3
shift 3
case $name in
dcsnet)
    fit='epochs: 1, min_steps: 0, lr: 0.001, weight_decay: 0, schedule: constant'
    options=(--recipe dcsnet --data "$data/lung-histology/labels.csv" --set preprocess.size=96
        --set "teachers={resnet18: {model: resnet18.a1_in1k, $fit}, mobilenetv2: {model: mobilenetv2_100.ra_in1k, $fit}}"
        --set sources.third=null --set sources.fourth=null --set students.dcsnet-3=null --set students.dcsnet-4=null)
    for rank in 1 2; do
        options+=(--set "students.dcsnet-$rank.epochs=3" --set "students.dcsnet-$rank.batch_size=32")
    done ;;
autoeus)
    options=(--recipe autoeus --data "$data/blood-cells/labels.csv" --set preprocess.size=96
        --set teachers.resnet50=null --set sources.best.views=4 --set students.autoeus.epochs=8
        --set 'teachers.resnet18={model: resnet18.a1_in1k, epochs: 5, min_steps: 0, batch_size: 16, lr: 0.0001,
            weight_decay: 0, schedule: constant}') ;;
teaching-assistant)
    options=(--recipe teaching-assistant --data "$data/lung-ct"
        --set 'ingest.label_map={adenocarcinoma_left.lower.lobe_T2_N0_M0_Ib: adenocarcinoma,
            large.cell.carcinoma_left.hilum_T2_N2_M0_IIIa: large.cell.carcinoma,
            squamous.cell.carcinoma_left.hilum_T1_N2_M0_IIIa: squamous.cell.carcinoma}'
        --set teachers.vgg19=null --set teachers.swin=null --set teachers.cct.epochs=10
        --set teachers.vit.model=vit_tiny_patch16_224.augreg_in21k_ft_in1k --set teachers.vit.epochs=10
        --set teachers.vit.lr=0.0001
        --set students.assistant.model=resnet18.a1_in1k --set students.assistant.pretrained=true
        --set students.assistant.epochs=10 --set students.cnn.epochs=10) ;;
emtkd-cardiac)
    options=(--recipe emtkd --data "$data/cardiac-mri/labels.csv" --set target_domain=sunnybrook
        --set augment.rotate_deg=15
        --set 'ingest.label_map={NOR: normal, DCM: diseased, HCM: diseased, MINF: diseased, RV: diseased}') ;;
emtkd-blood)
    options=(--recipe emtkd --data "$data/blood-cells/labels.csv" --set target_domain=jiangxi
        --set preprocess.labels_per_class=5) ;;
private)
    options=(--data "$data/blood-cells/labels.csv" --set target_domain=barcelona --set privacy.epsilon=8
        --set teachers.edgenext=null) ;;
*)
    echo "unknown name: $name" >&2
    exit 2 ;;
esac
meddistill init "$study" "${options[@]}" "$@"
