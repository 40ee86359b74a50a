"""Prints each line of a file with the mean of the encoder's last hidden states, as JSON Lines.

python example.py FILE
"""

import torch

from nlpexp.tasks.standalone import load_network, load_tokenizer, print_row, read_inputs, setting

if __name__ == "__main__":
    encoder, (opening, closing) = load_network().base_model, setting("specials")
    for given in read_inputs("text"):
        pieces = load_tokenizer().encode(given["text"], add_special_tokens=False).ids[: setting("room")]
        with torch.no_grad():
            states = encoder(torch.tensor([[*opening, *pieces, *closing]])).last_hidden_state[0]
        print_row(given, {"text": given["text"], "embedding": states.mean(0).tolist()})
