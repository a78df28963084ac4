"""Short comparisons of real models, and the same figures from Transformers alone."""

import torch
import transformers

from loaders.protocol import Message
from modules.chat.ask import Ask
from modules.evaluation.compare.comparer import Material
from modules.evaluation.compare.prompts import OWN, Prompts
from modules.evaluation.compare.sides import Side
from modules.evaluation.perplexity import Text
from modules.evaluation.runner import Task

TEXT = Text("a text", Text.default().content[:300])


def compared(services, first, second, *, prompts=2, task=None, **options):
    """Each side is a model's path, or that with its own options."""

    def side(path, own=None):
        usual = {"threads": 1, "ctx_size": 512, "loader": "llama.cpp"}
        model = services.library.at(path)
        return Side(model, {} if model.facts.served else usual | options | (own or {}))

    asked = Prompts("some", tuple((Message("user", text),) for text in OWN[:prompts]))
    material = Material(asked, TEXT, Ask("run", (), values={"max_tokens": 12}))
    sides = (side(*each) if isinstance(each, tuple) else side(each) for each in (first, second))
    return services.comparer.run(*sides, material, task or Task())


@torch.inference_mode()
def directly(first, second, prompts=2):
    """The places, top-token agreement, mean and worst KL, and both perplexities."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(first)
    load = transformers.AutoModelForCausalLM.from_pretrained
    models = [load(each, dtype=torch.float32) for each in (first, second)]
    passages = [(torch.tensor(tokenizer.encode(TEXT.content)), 1)]
    for text in OWN[:prompts]:
        chat = [{"role": "user", "content": text}]
        asked = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
        (whole,) = models[0].generate(**asked, max_new_tokens=12, do_sample=False)
        passages.append((whole, asked["input_ids"].shape[1]))
    rows = [
        torch.cat([model(ids[None]).logits[0, first - 1 : -1] for ids, first in passages]).double()
        for model in models
    ]
    p, q = (each[:, : len(tokenizer)].log_softmax(-1) for each in rows)
    kl, text = (p.exp() * (p - q)).sum(-1), passages[0][0][1:]
    losses = (torch.nn.functional.cross_entropy(each[: len(text)], text) for each in rows)
    perplexities = [loss.exp().item() for loss in losses]
    same = (p.argmax(-1) == q.argmax(-1)).double().mean().item()
    return [len(kl), same, kl.mean().item(), kl.max().item(), *perplexities]


def figures(comparison):
    found, texts = comparison.agreement, [side.text.perplexity for side in comparison.sides]
    return [found.kl_places, found.top_token, found.kl_mean, found.kl_worst, *texts]
