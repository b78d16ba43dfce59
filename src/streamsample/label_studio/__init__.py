"""The `label-studio` command: sends a queue's items to a Label Studio project, and records its annotations.

Two words differ between the programs. A *task* in Label Studio is one thing to label, which streamsample calls an
*item*; a task in streamsample is a question, such as "is this fraud?", and gets a whole Label Studio *project*. So here
`task_name` is streamsample's, and `Task` is Label Studio's. Start reading at `sync.ProjectSync.step`.
"""
