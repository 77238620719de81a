"""LLVM code for the C functions that Numba's output calls, so that kernels run without Numba.

With these, object code needs only the C library and Python's stable interface. So a wheel's
kernels run whichever Numba is installed.
"""

# An allocation starts with Numba's MemInfo: a count of references, a destructor and its argument,
# the data's address and size. Numba raises MemoryError when it gets a null pointer.
SOURCE = """
declare ptr @malloc(i64)
declare void @free(ptr)
declare double @ldexp(double, i32)
declare double @frexp(double, ptr)
declare double @nextafter(double, double)

define ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 %alignment) {
  %align = zext i32 %alignment to i64
  %slack = add i64 %align, 40
  %total = add i64 %size, %slack
  %info = call ptr @malloc(i64 %total)
  %failed = icmp eq ptr %info, null
  br i1 %failed, label %done, label %fill
fill:
  %start = ptrtoint ptr %info to i64
  %latest = add i64 %start, %slack
  %mask = sub i64 0, %align
  %data = and i64 %latest, %mask
  %counted = insertvalue [5 x i64] [i64 1, i64 0, i64 0, i64 0, i64 0], i64 %data, 3
  %sized = insertvalue [5 x i64] %counted, i64 %size, 4
  store [5 x i64] %sized, ptr %info
  br label %done
done:
  ret ptr %info
}

define ptr @NRT_MemInfo_alloc(i64 %size) {
  %info = call ptr @NRT_MemInfo_alloc_aligned(i64 %size, i32 16)
  ret ptr %info
}

define void @NRT_MemInfo_call_dtor(ptr %info) {
  call void @free(ptr %info)
  ret void
}

define ptr @NRT_Allocate(i64 %size) {
  %memory = call ptr @malloc(i64 %size)
  ret ptr %memory
}

define void @NRT_Free(ptr %memory) {
  call void @free(ptr %memory)
  ret void
}

; Numba reshapes contiguous arrays only, so the new strides follow from the new shape.
define i32 @numba_attempt_nocopy_reshape(
    i64 %old_rank, ptr %old_shape, ptr %old_strides,
    i64 %rank, ptr %shape, ptr %strides, i64 %item_size, i32 %fortran) {
start:
  %forward = icmp ne i32 %fortran, 0
  br label %test
test:
  %count = phi i64 [0, %start], [%next, %step]
  %stride = phi i64 [%item_size, %start], [%wider, %step]
  %more = icmp slt i64 %count, %rank
  br i1 %more, label %step, label %done
step:
  %next = add i64 %count, 1
  %from_end = sub i64 %rank, %next
  %axis = select i1 %forward, i64 %count, i64 %from_end
  %stride_at = getelementptr i64, ptr %strides, i64 %axis
  store i64 %stride, ptr %stride_at
  %length_at = getelementptr i64, ptr %shape, i64 %axis
  %length = load i64, ptr %length_at
  %wider = mul i64 %stride, %length
  br label %test
done:
  ret i32 1
}

define double @numba_ldexp(double %x, i32 %exponent) {
  %scaled = call double @ldexp(double %x, i32 %exponent)
  ret double %scaled
}

define double @numba_frexp(double %x, ptr %exponent) {
  %fraction = call double @frexp(double %x, ptr %exponent)
  ret double %fraction
}

define double @numba_nextafter(double %x, double %towards) {
  %next = call double @nextafter(double %x, double %towards)
  ret double %next
}
"""
