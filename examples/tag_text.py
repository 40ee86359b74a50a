"""Find entities in raw text with a saved run: python examples/tag_text.py RUN_DIR"""

import sys

import nlpexp

SENTENCES = [
    "Amelia Fraser flew from Auckland to Santiago for a meeting with Rio Tinto.",
    "The Federal Reserve didn't surprise anyone, said Omar Siddiqui.",
    "It rained all week in Wales.",
]

for row in nlpexp.load(sys.argv[1]).predict(SENTENCES):
    print(f"\n{row['text']}")
    for entity in row["entities"]:
        print(f"  {entity['type']:5} {entity['text']}  [{entity['start']}:{entity['end']}]  {entity['confidence']:.2f}")
