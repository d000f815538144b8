"""ResNet-50 names a photo as precisely as it can: python examples/backing_off.py [PHOTO]

It needs transformers and scikit-image. Without a photo it takes that library's sample of a cat.
"""

import sys
from pathlib import Path

import torch
from PIL import Image
from skimage import data
from transformers import AutoImageProcessor, AutoModelForImageClassification

import shieldc

NAME = "microsoft/resnet-50"


photo = Image.open(sys.argv[1]).convert("RGB") if sys.argv[1:] else data.chelsea()
model, processor = AutoModelForImageClassification.from_pretrained(NAME), AutoImageProcessor.from_pretrained(NAME)
with torch.no_grad():
    (logits,) = model(**processor(photo, return_tensors="pt")).logits

shield = shieldc.compile(Path(__file__).with_name("imagenet_groups.txt"), labels=model.config.id2label)
names = [*shield.labels, *shield.output_labels, "no answer"]  # The last is for the index -1.
for confidence in 0.3, 0.9:
    print(f"at a confidence of {confidence}: {names[shield.most_specific(logits, confidence)]}")
print(f"animal: {shield.outputs(logits)[shield.output_labels.index('animal')]:.2f}")
