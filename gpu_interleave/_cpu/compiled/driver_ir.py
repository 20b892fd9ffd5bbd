"""The IR that Python calls, `run(grid, call)`: each step of the schedule, on a range of blocks."""

from ..grids import Step
from .builder import Builder, RecordReader, Value, function_type, i64
from .records import CallHeader, CursorHeader, GridHeader, JobHeader


def module() -> str:
    b = Builder(pointers=2)
    grid_reader, call_reader = (RecordReader(b, pointer) for pointer in b.function.args)
    grid, call = grid_reader.record(GridHeader), call_reader.record(CallHeader)
    counts, operands = grid_reader.rest(), call_reader.rest()
    cursor_records = b.word_at(counts, grid.rank)
    words_per_cursor = b.add(grid.rank, i64(len(CursorHeader._fields)))

    def read_cursor(cursor: Value) -> tuple[CursorHeader, Value]:
        """Read a cursor's header, and a pointer to its strides."""
        reader = RecordReader(b, b.word_at(cursor_records, b.mul(cursor, words_per_cursor)))
        return reader.record(CursorHeader), reader.rest()

    cursors, block_left = b.stack_words(grid.cursor_count), b.stack_words(1)
    moving = b.sub(grid.cursor_count, i64(1))  # the last cursor is the work area
    b.write(call.work_area, cursors, moving)
    with b.for_range(call.first_block, call.end_block) as block:
        repetition = b.udiv(block, grid.blocks_in_repetition)
        with b.for_range(0, moving) as cursor:
            header, _ = read_cursor(cursor)
            place = b.add(header.first_address, b.mul(repetition, header.has_several))
            b.write(b.read(operands, place), cursors, cursor)
        # Take the block's number apart, from the innermost axis out.
        b.write(block, block_left)
        with b.for_range(0, grid.rank) as axes_done:
            axis = b.sub(b.sub(grid.rank, axes_done), i64(1))
            count, left = b.read(counts, axis), b.read(block_left)
            index = b.urem(left, count)
            b.write(b.udiv(left, count), block_left)
            with b.for_range(0, moving) as cursor:
                distance = b.mul(index, b.read(read_cursor(cursor)[1], axis))
                b.write(b.add(b.read(cursors, cursor), distance), cursors, cursor)

        with b.for_range(0, grid.step_count) as number:
            step = b.word_at(
                b.to_pointer(grid.steps_address), b.mul(number, i64(len(Step._fields)))
            )
            job = b.to_pointer(b.read(step, Step._fields.index("move")))
            loop_address = RecordReader(b, job).record(JobHeader).loop_address
            b.call(b.inttoptr(loop_address, function_type(3).as_pointer()), [job, cursors, step])
    return b.finish()
