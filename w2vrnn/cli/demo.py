"""The `demo` command: the real pipeline, on the bundled tales."""

import shlex
import time

import click

EXAMPLES = {
    "tales": ("king man woman", "paris france korea", "sang sing write", "Once there was"),
    "tales-ko": ("왕 남자 여자", "파리 프랑스 한국", "강아지 개 소", "옛날"),
}
NEXT_STEPS = """
On your own text:
  w2vrnn train-embeddings my.txt && w2vrnn analogy king man woman
  w2vrnn train-lm my.txt --time-limit 5m && w2vrnn sample --temperature 0.8
On 17 million words of Wikipedia (a 31 MB download):
  w2vrnn train-embeddings --dataset text8 && w2vrnn analogy king man woman"""


@click.command()
@click.option("--korean", is_flag=True, help="Use the Korean tales.")
@click.option(
    "--folder", default="models/demo", show_default=True, type=click.Path(file_okay=False), help="For its files."
)
@click.pass_context
def demo(context: click.Context, korean: bool, folder: str) -> None:
    """\b
    Example: w2vrnn demo

    Run the whole pipeline, offline, on bundled synthetic tales. Each step's command is shown.
    """
    began, dataset = time.perf_counter(), "tales-ko" if korean else "tales"
    vocabulary, vectors, lm = (
        shlex.quote(f"{folder}/{dataset}-{name}") for name in ("vocab.txt", "embeddings.safetensors", "lm.safetensors")
    )
    *analogies, prompt = EXAMPLES[dataset]
    steps = [
        f"build-vocab --dataset {dataset} -o {vocabulary}",
        f"train-embeddings --dataset {dataset} --vocab {vocabulary} --epochs 10 -o {vectors}",
        *(f"analogy {words} --top 3 -m {vectors}" for words in analogies),
        f"train-lm --dataset {dataset} --embeddings {vectors} --preset fast -o {lm}",
        f"perplexity --dataset {dataset} -m {lm}",
        *(
            f'sample --temperature {temperature} --prompt "{prompt}" --length 45 -m {lm}'
            for temperature in (0.5, 1, 1.5)
        ),
    ]
    click.echo("These tales are synthetic: a small grammar generates them, so results are cleaner than on real text.")
    root = context.find_root()
    for step in steps:
        click.secho(f"\n$ w2vrnn {step}", bold=True)
        name, *arguments = shlex.split(step)
        command = root.command.commands[name]  # type: ignore[attr-defined]
        with command.make_context(name, arguments, root) as inner:
            command.invoke(inner)
    click.echo(f"\nDone in {time.perf_counter() - began:.0f} s.{NEXT_STEPS}")


COMMANDS = [demo]
