"""Element types, under torch's names, and what each format calls them."""

_BY_SIZE = {
    1: "bool int8 uint8 qint8 quint8 quint4x2 quint2x4 bits8 bits1x8 bits2x4 bits4x2 float4_e2m1fn_x2 "
    "float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu "
    + " ".join(f"int{bits} uint{bits}" for bits in range(1, 8)),
    2: "int16 uint16 float16 bfloat16 bits16",
    4: "int32 uint32 float32 complex32 qint32",
    8: "int64 uint64 float64 complex64",
    16: "complex128",
}
ITEM_SIZES = {name: size for size, names in _BY_SIZE.items() for name in names.split()}


def _table(pairs: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in pairs.split())


TORCH_STORAGES = _table(
    "Double=float64 Float=float32 Half=float16 BFloat16=bfloat16 Long=int64 Int=int32 Short=int16 Char=int8 "
    "Byte=uint8 Untyped=uint8 Bool=bool ComplexDouble=complex128 ComplexFloat=complex64 QInt8=qint8 "
    "QInt32=qint32 QUInt8=quint8 QUInt4x2=quint4x2 QUInt2x4=quint2x4"
)
SAFETENSORS = _table(
    "F64=float64 F32=float32 F16=float16 BF16=bfloat16 I64=int64 I32=int32 I16=int16 I8=int8 U64=uint64 "
    "U32=uint32 U16=uint16 U8=uint8 BOOL=bool C64=complex64 F4=float4_e2m1fn_x2 F8_E4M3=float8_e4m3fn "
    "F8_E4M3FNUZ=float8_e4m3fnuz F8_E5M2=float8_e5m2 F8_E5M2FNUZ=float8_e5m2fnuz F8_E8M0=float8_e8m0fnu"
)
NUMPY = _table(
    "f8=float64 f4=float32 f2=float16 i8=int64 i4=int32 i2=int16 i1=int8 u8=uint64 u4=uint32 u2=uint16 "
    "u1=uint8 b1=bool c8=complex64 c16=complex128"
)
STRUCT_CODES = _table(
    "float64=d float32=f float16=e int64=q int32=i int16=h int8=b uint64=Q uint32=I uint16=H uint8=B bool=?"
)


def is_floating(dtype: str) -> bool:
    """Not of packed pairs, which are read as their bits."""
    return dtype.startswith(("float", "bfloat", "complex")) and not dtype.endswith("_x2")
