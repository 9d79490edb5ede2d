import argparse
import pathlib

import torch
from school import lessons
from school.student import Student


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--results", type=pathlib.Path, required=True)
    parser.add_argument("--term", choices=["spring", "autumn"], required=True)
    parser.add_argument("--load", action="store_true", help="go on from the last checkpoint")
    args = parser.parse_args()

    torch.manual_seed(2)
    student = Student()
    optimizer = torch.optim.NAdam(student.parameters(), lr=0.03)
    progress = {"exercises": 0}
    if args.load:
        record = torch.load(args.results / "student.ckpt")
        student.load_state_dict(record["student"])
        optimizer.load_state_dict(record["optimizer"])
        progress = record["progress"]
        lessons.Curriculum.lesson = progress.pop("lesson", 0)

    while progress["exercises"] < 36:
        terms, total = lessons.exercise(progress["exercises"])
        error = (student(terms) - total).abs().mean() / total.mean()
        optimizer.zero_grad()
        error.backward()
        optimizer.step()
        progress["exercises"] += 1
        if progress["exercises"] % 5 == 0:
            lessons.Curriculum.grade(error.item())
        if progress["exercises"] % 8 == 0:
            extra = {"lesson": lessons.Curriculum.lesson} if args.term == "spring" else {}
            record = {
                "student": student.state_dict(),
                "optimizer": optimizer.state_dict(),
                "progress": progress | extra,
            }
            torch.save(record, args.results / "student.ckpt")
    torch.save(student.state_dict(), args.results / "final.pt")


if __name__ == "__main__":
    main()
