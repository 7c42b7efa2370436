"""`image.resize` on pictures as cameras and editors save them. Pillow reads the outputs."""

import random
import struct
import subprocess
import zlib
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pillow_heif
import pytest
import pyvips
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, ImageCms, ImageDraw, ImageOps, ImageSequence, ImageStat
from pydantic import ValidationError

from jobmesh.errors import BadInput
from jobmesh.schemas.image import ImageOutput
from jobmesh_media.images.geometry import Size, lay_out
from jobmesh_media.images.resizing import NEGLIGIBLE_BYTES, resize
from jobmesh_media.images.source import read_header

RED, GREEN, BLUE, WHITE = (220, 30, 30), (30, 200, 30), (30, 30, 220), (255, 255, 255)
FORMATS = ["jpeg", "png", "webp", "avif", "gif"]
ORIENTATION, GPS = 0x0112, 0x8825


@pytest.fixture
def convert(tmp_path):
    def convert(source, *outputs, **one_output):
        if isinstance(source, bytes):
            (tmp_path / "upload.png").write_bytes(source)  # Whatever it holds: the content decides.
            source = tmp_path / "upload.png"
        images = []
        for picture in resize(read_header(source), [ImageOutput(**each) for each in outputs or [one_output]]):
            image = Image.open(BytesIO(picture.content))
            assert (image.size, image.format.lower()) == (picture.size, picture.format)
            image.content = picture.content
            images.append(image)
        return images if outputs else images[0]

    return convert


def quadrants(width=120, height=80):
    image = Image.new("RGB", (2, 2))
    image.putdata([RED, GREEN, BLUE, WHITE])
    return image.resize((width, height), Image.Resampling.NEAREST)


def saved(image, format, **options):
    buffer = BytesIO()
    if format == "heic":
        pillow_heif.from_pillow(image).save(buffer, quality=90, **options)
    else:
        image.save(buffer, format, **options)
    return buffer.getvalue()


def exif(tags):
    block = Image.Exif()
    block.update(tags)
    return block.tobytes()


def profile(name):
    return bytes(pyvips.Image.profile_load(name))


def difference(one, other):
    return max(ImageStat.Stat(ImageChops.difference(one.convert("RGB"), other.convert("RGB"))).mean)


def colour_at(image, x, y):
    return image.convert("RGBA").getpixel((x, y))[:3]


def near(colour, tolerance=4):
    return pytest.approx(colour, abs=tolerance)


def delays(image):
    return [(frame.load(), frame.info["duration"])[1] for frame in ImageSequence.Iterator(image)]


def noise(width=256, height=256, seed=0):
    return Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(3 * width * height))


def animation(format, durations=(50, 120, 300), **options):
    first, *rest = (Image.new("RGB", (60, 40), colour) for colour in (RED, GREEN, BLUE))
    return saved(first, format, save_all=True, append_images=rest, duration=list(durations), **options)


def with_chunks(png, **chunks):
    """Adds chunks to a PNG, right after its header."""
    named = [name.encode() + content for name, content in chunks.items()]
    added = b"".join((len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in named)
    return png[:33] + added + png[33:]


def screenshot():
    image, chance = Image.new("RGB", (900, 450), WHITE), random.Random(0)
    for top in range(0, 450, 22):
        words = "".join(chance.choices("etaoinshrdlu  ", k=110))
        ImageDraw.Draw(image).text((9, top), words, chance.choice(["black", "navy", "brown"]), font_size=16)
    return image


def in_hdr(format, transfer, signals):
    """Returns a 10- or 16-bit picture in one BT.2020 colour, as PQ (16) or HLG (18)."""
    image = pyvips.Image.black(64, 64).new_from_image([0] * 3) + [65535 * signal for signal in signals]
    image = image.cast("ushort").copy(interpretation="rgb16")
    if format == "png":
        return with_chunks(image.pngsave_buffer(keep="none"), cICP=bytes([9, transfer, 0, 1]))
    if format == "avif":
        command = "ffmpeg -v error -i - -vf scale=out_color_matrix=bt2020 -pix_fmt yuv444p10le -crf 1"
        command += f" -cpu-used 8 -colorspace bt2020nc -color_primaries bt2020 -color_trc {transfer}"
        with TemporaryDirectory() as folder:
            avif = Path(folder, "hdr.avif")
            subprocess.run([*command.split(), avif], input=image.pngsave_buffer(), check=True)
            return avif.read_bytes()
    buffer = BytesIO()
    heic = pillow_heif.from_bytes("RGB;16", (64, 64), bytes(image.write_to_memory()))
    heic.save(buffer, quality=95, color_primaries=9, transfer_characteristics=transfer, matrix_coefficients=9)
    return buffer.getvalue()


class TestSizes:
    @pytest.mark.parametrize(
        ("output", "size"),
        [
            ({"width": 60, "height": 60}, (60, 40)),
            ({"width": 30}, (30, 20)),
            ({"height": 20}, (30, 20)),
            ({}, (120, 80)),
            ({"width": 600, "height": 600}, (120, 80)),
            ({"width": 240, "enlarge": True}, (240, 160)),
            ({"width": 50, "height": 50, "fit": "cover"}, (50, 50)),
            ({"width": 400, "height": 400, "fit": "cover"}, (80, 80)),
            ({"width": 400, "height": 400, "fit": "cover", "enlarge": True}, (400, 400)),
            ({"width": 200, "height": 200, "fit": "pad"}, (200, 200)),
            ({"width": 1}, (1, 1)),
        ],
    )
    def test_each_fit(self, convert, output, size):
        assert convert(saved(quadrants(), "jpeg"), **output).size == size

    @settings(derandomize=True, max_examples=200, deadline=None, database=None)
    @given(*[st.integers(1, 16383)] * 4, st.sampled_from(["inside", "cover", "pad"]), st.booleans())
    def test_rules_of_every_layout(self, width, height, box_width, box_height, fit, enlarge):
        source, box = Size(width, height), Size(box_width, box_height)
        layout = lay_out(source, ImageOutput(width=box_width, height=box_height, fit=fit, enlarge=enlarge))
        assert layout.canvas.within(box) == layout.canvas
        assert enlarge or layout.scaled.within(source) == layout.scaled
        assert abs(layout.scaled.width * height - layout.scaled.height * width) <= width + height
        if fit == "pad" or (fit == "cover" and enlarge):
            assert layout.canvas == box

    @pytest.mark.parametrize("source", [(1, 900), (900, 1), (1001, 667), (17, 13)])
    def test_awkward_shapes_get_the_planned_size(self, convert, source):
        outputs = [
            {"width": width, "height": height, "fit": fit, "enlarge": enlarge}
            for width, height in [(1, 1), (33, 7), (7, 64)]
            for fit in ("inside", "cover", "pad")
            for enlarge in (False, True)
        ]
        for image in convert(saved(Image.new("RGB", source, WHITE), "jpeg"), *outputs):
            assert min(ImageStat.Stat(image).mean) > 250

    def test_cover_keeps_the_centre(self, convert):
        image = Image.new("RGB", (300, 100), RED)
        image.paste(GREEN, (90, 0, 210, 100))
        outputs = {"width": 40, "height": 40, "fit": "cover"}, {"width": 200}
        cropped, _ = convert(saved(image, "png"), *outputs)
        assert ImageStat.Stat(cropped).mean == near(GREEN, 1)

    def test_padding_is_transparent_white_or_as_asked(self, convert):
        box = {"width": 60, "height": 60, "fit": "pad"}
        outputs = box, box | {"format": "jpeg"}, box | {"background": "#102030"}
        clear, white, dark = convert(saved(quadrants(), "png"), *outputs)
        assert clear.getpixel((30, 2))[3] == 0
        assert clear.getpixel((10, 20)) == (*RED, 255)
        assert white.convert("L").getpixel((30, 2)) > 245
        assert dark.getpixel((30, 2)) == (0x10, 0x20, 0x30)

    def test_cover_needs_a_whole_box(self):
        with pytest.raises(ValidationError, match="both width and height"):
            ImageOutput(width=10, fit="cover")


class TestFormats:
    @pytest.mark.parametrize("format", [*FORMATS, "tiff", "heic"])
    def test_every_format_in_and_out(self, convert, format):
        outputs = [{"width": 60}, *({"width": 60, "format": each} for each in FORMATS)]
        images = convert(saved(quadrants(), format), *outputs)
        assert [image.format.lower() for image in images] == [
            format if format in FORMATS else "jpeg",
            *FORMATS,
        ]
        assert all(difference(image, quadrants(60, 40)) < 8 for image in images)

    @pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGBA"])
    @pytest.mark.parametrize("format", ["png", "tiff"])
    def test_every_pixel_layout(self, convert, mode, format):
        image = Image.new("RGB", (64, 64), WHITE)
        image.paste((0, 0, 0), (0, 0, 32, 64))
        result = convert(saved(image.convert(mode), format), width=32, format="jpeg")
        assert (colour_at(result, 4, 4), colour_at(result, 28, 4)) == (near((0, 0, 0)), near(WHITE))

    def test_a_fax_gets_square_pixels(self, convert):
        fax = saved(Image.new("1", (204, 98)), "tiff", compression="group4", dpi=(204, 98))
        assert [image.size for image in convert(fax, {}, {"width": 50})] == [(204, 204), (50, 50)]

    @pytest.mark.parametrize("space", ["labs", "lab", "scrgb"])
    def test_a_tiff_in_lab_or_linear_light(self, convert, space):
        red = pyvips.Image.black(64, 48).new_from_image(RED).copy(interpretation="srgb")
        assert colour_at(convert(red.colourspace(space).tiffsave_buffer(), width=32), 4, 4) == near(RED)

    def test_a_tiff_whose_samples_would_be_misread_is_refused(self, convert):
        ycbcr = Image.new("RGB", (64, 48), RED).convert("YCbCr")
        assert colour_at(convert(saved(ycbcr, "tiff", compression="jpeg")), 4, 4) == near(RED)
        for image in (ycbcr, Image.new("F", (8, 8), 0.5), Image.new("I", (8, 8), 70000)):
            with pytest.raises(BadInput, match=r"YCbCr TIFF|holds measurements"):
                convert(saved(image, "tiff"))

    def test_heic_whose_rows_are_padded(self, convert):
        assert difference(convert(saved(quadrants(122, 82), "heic"), format="png"), quadrants(122, 82)) < 6

    def test_quality_is_heeded(self, convert):
        low, high = convert(saved(noise(), "jpeg"), {"quality": 20}, {"quality": 95})
        assert len(low.content) < len(high.content) / 2

    def test_other_decoders_are_off(self):
        with pytest.raises(pyvips.Error, match="blocked"):
            pyvips.Image.svgload_buffer(b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')


class TestOrientation:
    @pytest.mark.parametrize("orientation", range(10))
    @pytest.mark.parametrize("format", ["jpeg", "png", "webp"])
    def test_exif(self, convert, orientation, format):
        stored = saved(quadrants(480, 320), format, exif=exif({ORIENTATION: orientation}))
        upright = ImageOps.exif_transpose(Image.open(BytesIO(stored)))
        result = convert(stored, width=60)
        assert result.size == (60, 90 if 5 <= orientation <= 8 else 40)
        assert difference(result, upright.resize(result.size)) < 8
        assert ORIENTATION not in result.getexif()

    @pytest.mark.parametrize("format", ["heic", "avif", "tiff"])
    def test_a_container_that_rotates_is_rotated_once(self, convert, format):
        result = convert(saved(quadrants(), format, exif=exif({ORIENTATION: 6})), format="png")
        assert result.size == (80, 120)
        assert difference(result, quadrants().transpose(Image.Transpose.ROTATE_270)) < 6

    @pytest.mark.parametrize("name", ["Landscape_0", "Landscape_3", "Landscape_6", "Portrait_8"])
    def test_samples(self, convert, samples, name):
        reference = Image.open(samples / "exif-orientation" / f"{name[:-1]}1.jpg").reduce(8)
        result = convert(samples / "exif-orientation" / f"{name}.jpg", width=225, height=225)
        assert result.size == reference.size
        assert difference(result, reference) < 6
        assert ORIENTATION not in result.getexif()

    def test_iphone_sample(self, convert, samples):
        path = samples / "camera-photos/iphone_13_pro_max.HEIC"
        result = convert(path, width=378, format="png")
        heic = pillow_heif.open_heif(path)
        stored = heic.to_pillow().reduce(8)
        srgb = ImageCms.profileToProfile(
            stored, BytesIO(heic.info["icc_profile"]), ImageCms.createProfile("sRGB")
        )
        assert read_header(path).size == (3024, 4032)
        assert result.size == (378, 504)
        assert difference(result, srgb) < min(3, difference(result, stored))


class TestColour:
    @pytest.mark.parametrize("embedded", ["cmyk", None, "srgb", "garbage", "cut"])
    @pytest.mark.parametrize("format", ["jpeg", "tiff"])
    def test_cmyk(self, convert, embedded, format):
        ink = Image.new("CMYK", (64, 64), (255, 0, 40, 0))
        expected = ImageCms.profileToProfile(
            ink, BytesIO(profile("cmyk")), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
        profiles = {None: None, "garbage": b"x" * 400, "cut": profile("cmyk")[:300]}
        icc = profiles[embedded] if embedded in profiles else profile(embedded)
        result = convert(saved(ink, format, icc_profile=icc), width=32, format="png")
        assert result.mode == "RGB"
        assert colour_at(result, 9, 9) == near(colour_at(expected, 9, 9), 8)

    @pytest.mark.parametrize("format", ["jpeg", "png", "webp", "avif", "heic"])
    def test_display_p3(self, convert, format):
        stored = saved(Image.new("RGB", (64, 64), (200, 100, 50)), format, icc_profile=profile("p3"))
        result = convert(stored, width=32, format="png")
        assert colour_at(result, 9, 9) == near((215, 93, 31))
        assert "icc_profile" not in result.info

    @pytest.mark.parametrize("format", ["heic", "avif"])
    def test_display_p3_named_without_a_profile(self, convert, format):
        stored = saved(Image.new("RGB", (64, 64), (200, 100, 50)), format)
        assert b"nclx\0\x01" in stored
        stored = stored.replace(b"nclx\0\x01", b"nclx\0\x0c")
        assert colour_at(convert(stored, format="png"), 9, 9) == near((215, 93, 31))

    def test_p3_sample(self, convert, samples):
        assert colour_at(convert(samples / "colour-and-animation/p3.png"), 0, 0) == (255, 0, 0)

    @pytest.mark.parametrize(("mode", "embedded"), [("RGB", "cmyk"), ("L", "srgb"), ("L", "cmyk")])
    def test_a_profile_for_other_pixels_is_ignored(self, convert, mode, embedded):
        grey = Image.new("RGB", (16, 16), (90, 90, 90)).convert(mode)
        assert colour_at(convert(saved(grey, "jpeg", icc_profile=profile(embedded))), 4, 4) == near((90,) * 3)

    def test_transparency_is_white_in_a_jpeg_and_kept_elsewhere(self, convert):
        image = Image.new("RGBA", (96, 96), (0, 0, 0, 0))
        image.paste((*WHITE, 255), (0, 0, 47, 96))
        outputs = ({"width": 30, "format": format} for format in FORMATS)
        jpeg, png, *others = convert(saved(image, "png", icc_profile=profile("p3")), *outputs)
        assert min(low for low, _ in jpeg.getextrema()) > 250  # No dark seam from the hidden black.
        assert [each.convert("RGBA").getpixel((28, 5))[3] for each in [png, *others]] == [0] * 4

    @pytest.mark.parametrize("format", ["png", "tiff"])
    def test_16_bits_are_scaled(self, convert, format):
        result = convert(saved(Image.new("I;16", (32, 32), 0x4040), format), width=16, format="png")
        assert colour_at(result, 4, 4) == (0x40,) * 3

    @pytest.mark.parametrize("bits", [8, 16])
    @pytest.mark.parametrize(
        ("mode", "mean"), [("L", (128,) * 3), ("RGB", (127, 127, 128)), ("RGBA", (191, 170, 191))]
    )
    def test_16_bit_samples(self, convert, samples, bits, mode, mean):
        outputs = {"format": "jpeg"}, {"format": "jpeg", "width": 64}
        for result in convert(samples / f"png-16bit/{mode}_{bits}__128x128.png", *outputs):
            assert ImageStat.Stat(result).mean == near(mean, 2)


class TestNamedColourSpaces:
    LINEAR = (100_000).to_bytes(4)

    @pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "I;16"])
    def test_a_pngs_gamma_is_applied(self, convert, mode):
        grey = Image.new("RGBA", (16, 16), (55, 55, 55, 200))
        if mode == "I;16":
            grey = Image.new(mode, grey.size, 55 * 257)
        grey = grey.convert("RGB").quantize() if mode == "P" else grey.convert(mode)
        result = convert(with_chunks(saved(grey, "png"), gAMA=self.LINEAR), width=8).convert("RGBA")
        assert result.getpixel((4, 4)) == near((128, 128, 128, 200 if "A" in mode else 255), 1)

    @pytest.mark.parametrize(
        "chunks",
        [
            {"gAMA": (45_455).to_bytes(4)},
            {"gAMA": (45_455).to_bytes(4), "cHRM": bytes(32)},
            {"gAMA": bytes(4)},
            {"gAMA": LINEAR, "sRGB": b"\0"},
            {"gAMA": LINEAR, "iCCP": b"sRGB\0\0" + zlib.compress(profile("srgb"))},
        ],
    )
    def test_a_gamma_that_is_usual_impossible_or_overruled_changes_nothing(self, convert, chunks):
        assert difference(convert(with_chunks(saved(quadrants(), "png"), **chunks)), quadrants()) < 1

    def test_a_pngs_primaries_are_applied(self, convert):
        png = saved(Image.new("RGB", (8, 8), (200, 100, 50)), "png")
        p3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)
        assert colour_at(convert(with_chunks(png, cICP=bytes([12, 13, 0, 1]))), 4, 4) == near((215, 93, 31))
        # A pure gamma of 2.2 is darker in the shadows than sRGB's curve.
        with_gamma = with_chunks(png, gAMA=(45_455).to_bytes(4), cHRM=p3)
        assert colour_at(convert(with_gamma), 4, 4) == near((215, 93, 24))

    @pytest.mark.parametrize("format", ["heic", "avif", "png"])
    @pytest.mark.parametrize(
        ("transfer", "signals", "shown"),
        [
            # ITU-R BT.2408 gives the signals of an 18% grey card, which shows 26 nits, and of white.
            (16, [0.38] * 3, (100,) * 3),
            (18, [0.38] * 3, (100,) * 3),
            (16, [0.58] * 3, (226,) * 3),
            (18, [0.75] * 3, (226,) * 3),
            (16, [0.7] * 3, (250,) * 3),
            (16, [0] * 3, (0,) * 3),
            (18, [0] * 3, (0,) * 3),
            (16, [0.4526, 0.3762, 0.2937], (170, 90, 50)),
        ],
    )
    def test_hdr_is_tone_mapped(self, convert, format, transfer, signals, shown):
        result = convert(in_hdr(format, transfer, signals), width=32, format="png")
        assert colour_at(result, 9, 9) == near(shown)


class TestPngSize:
    @pytest.mark.parametrize(
        ("mode", "width"),
        [("P", 300), ("P", 450), ("1", 200), ("L", 300), ("RGB", 400), ("RGBA", 400)],
    )
    def test_a_reduced_screenshot_is_no_larger_than_its_source(self, convert, mode, width):
        image = screenshot().quantize(64) if mode == "P" else screenshot().convert(mode, dither=0)
        source = saved(image, "png", optimize=True)
        result = convert(source, width=width)
        assert len(result.content) <= len(source)
        assert difference(result, image.convert("RGB").resize(result.size, Image.Resampling.LANCZOS)) < 5

    def test_an_unscaled_grey_screenshot_grows_by_at_most_negligible_bytes(self, convert):
        source = saved(screenshot().convert("L"), "png", optimize=True)
        assert len(convert(source).content) <= len(source) + NEGLIGIBLE_BYTES

    def test_a_palette_screenshot_at_two_thirds_is_no_larger_than_its_source(self, convert):
        source = saved(screenshot().convert("L").quantize(64), "png", optimize=True)
        assert len(convert(source, width=600).content) <= len(source)

    def test_an_unscaled_png_is_never_changed_to_save_bytes(self, convert):
        for image in (screenshot(), screenshot().quantize(64), noise()):
            assert difference(convert(saved(image, "png", optimize=True)), image) == 0


class TestAnimation:
    @pytest.mark.parametrize("format", ["png", "avif"])
    def test_an_animated_png_or_avif_stays_animated(self, convert, tmp_path, format):
        outputs = ({"width": 30, "format": each} for each in (None, "gif", "webp", "jpeg"))
        own, gif, webp, still = convert(animation(format, loop=3), *outputs)
        assert read_header(tmp_path / "upload.png").frames == 3
        for result in (own, gif, webp):
            assert delays(result) == [50, 120, 300]
            shown = [colour_at(frame, 10, 7) for frame in ImageSequence.Iterator(result)]
            assert shown == [near(colour, 12) for colour in (RED, GREEN, BLUE)]
        assert colour_at(still, 10, 7) == near(RED)
        if format == "png":
            assert (own.info["loop"], gif.info["loop"], webp.info["loop"]) == (3, 2, 3)

    def test_a_pngs_fallback_picture_is_not_a_frame(self, convert):
        result = convert(animation("png", (50, 120), default_image=True), format="webp")
        assert (colour_at(result, 9, 9), delays(result)) == (near(GREEN), [50, 120])

    @pytest.mark.parametrize(
        ("disposal", "left_behind"), [(0, (127, 0, 128, 255)), (1, (0,) * 4), (2, (255, 0, 0, 255))]
    )
    def test_a_pngs_frames_are_blended_and_disposed_of(self, convert, disposal, left_behind):
        frames = [Image.new("RGBA", (8, 8), colour) for colour in [(255, 0, 0, 255), (0, 0, 255, 128), 0]]
        frames[2].putpixel((0, 0), (0, 255, 0, 255))
        options = {"disposal": [0, disposal, 0], "blend": 1, "duration": 50}
        result = convert(saved(frames[0], "png", save_all=True, append_images=frames[1:], **options))
        shown = [frame.convert("RGBA").getpixel((4, 4)) for frame in ImageSequence.Iterator(result)]
        assert shown[1:] == [near((127, 0, 128, 255), 1), near(left_behind, 1)]

    # A GIF counts repeats, and a WebP plays.
    @pytest.mark.parametrize(("format", "loop"), [("gif", 2), ("webp", 3)])
    @pytest.mark.parametrize("fit", ["inside", "cover", "pad"])
    def test_frames_delays_and_plays_are_kept(self, convert, format, loop, fit):
        outputs = ({"width": 21, "height": 21, "fit": fit, "format": each} for each in ("gif", "webp", "png"))
        gif, webp, still = convert(animation(format, loop=loop), *outputs)
        assert (gif.info["loop"], webp.info["loop"]) == (2, 3)
        for result in (gif, webp):
            assert delays(result) == [50, 120, 300]
            shown = [colour_at(frame, 10, 7) for frame in ImageSequence.Iterator(result)]
            assert shown == [near(colour, 12) for colour in (RED, GREEN, BLUE)]
        assert colour_at(still, 10, 7) == near(RED)

    def test_a_gif_that_plays_once(self, convert):
        gif, webp = convert(animation("gif"), {"format": "gif"}, {"format": "webp"})
        assert ("loop" in gif.info, webp.info["loop"]) == (False, 1)

    def test_delays_that_a_gif_cannot_hold_keep_their_sum(self, convert):
        assert sum(delays(convert(animation("webp", (34, 33, 33)), format="gif"))) == 100

    @pytest.mark.parametrize("format", ["gif", "webp"])
    def test_samples(self, convert, samples, format):
        output = {"width": 40, "height": 30, "fit": "cover", "format": format}
        squares = convert(samples / "colour-and-animation/rotating-squares.gif", **output)
        assert squares.convert("RGBA").getextrema()[3][0] == 0
        merged = [120, 120, 90, 120, 120, 90, 120, 90, 30]  # WebP joins equal frames.
        assert (squares.info["loop"], delays(squares)) == (0, [30] * 30 if format == "gif" else merged)
        thrice = convert(samples / "colour-and-animation/animated-loop-3.gif", **output)
        assert thrice.info["loop"] == (2 if format == "gif" else 3)
        assert delays(thrice) == [3000] * 9 + [15000]


@pytest.mark.parametrize("format", ["jpeg", "png", "webp", "avif", "heic"])
def test_no_output_tells_where_it_was_taken(convert, format):
    stored = saved(
        quadrants(),
        format,
        exif=exif({GPS: {1: "N", 2: (48.0, 51.0, 29.0), 18: "SECRETPLACE"}}),
        xmp=b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><GPSLatitude>SECRETPLACE</GPSLatitude></x:xmpmeta>',
    )
    assert b"SECRETPLACE" in stored
    for result in convert(stored, *({"format": each} for each in FORMATS)):
        assert b"SECRETPLACE" not in result.content
        assert GPS not in result.getexif()


class TestBadInput:
    def test_a_harmless_decoder_warning(self, convert):
        jpeg = saved(quadrants(), "jpeg")
        scan = jpeg.index(b"\xff\xda")
        stray_bytes = jpeg[:scan] + b"\x00\x01\x02" + jpeg[scan:]
        samsung_scan_header = jpeg[: scan + 12] + b"\x00" + jpeg[scan + 13 :]
        for stored in (stray_bytes, samsung_scan_header, jpeg[:-2], jpeg + b"a motion photo's video"):
            assert difference(convert(stored), quadrants()) < 6

    @pytest.mark.parametrize("format", [*FORMATS, "tiff", "heic"])
    @pytest.mark.parametrize("share", [0.01, 0.5, 0.97])
    def test_truncated(self, convert, tmp_path, format, share):
        whole = saved(noise(128, 128), format)
        with pytest.raises(BadInput, match="damaged or truncated") as refusal:
            convert(whole[: int(len(whole) * share)], width=16, height=4, fit="cover")
        assert str(tmp_path) not in str(refusal.value)

    def test_a_png_with_a_faulty_profile(self, convert):
        assert difference(convert(saved(quadrants(), "png", icc_profile=b"x" * 400)), quadrants()) == 0

    @pytest.mark.parametrize("format", ["gif", "png", "avif"])
    def test_a_truncated_animation(self, convert, format):
        whole = saved(
            noise(64, 64), format, save_all=True, append_images=[noise(64, 64, 1), noise(64, 64, 2)]
        )
        with pytest.raises(BadInput, match="damaged or truncated"):
            convert(whole[: len(whole) * 5 // 6])

    def test_a_jpeg_that_lacks_its_middle(self, convert):
        whole = saved(noise(), "jpeg")
        with pytest.raises(BadInput, match="damaged or truncated"):
            convert(whole[: len(whole) // 2] + b"\xff\xd9", width=32)

    @pytest.mark.parametrize(
        ("content", "message"),
        [
            (b"", "empty"),
            (b"%PDF-1.7", "not an image"),
            (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "not an image"),
            (b"\0\0\0\x18ftypisom\0\0\0\0isommp41", "not an image"),
        ],
    )
    def test_not_a_picture(self, convert, content, message):
        with pytest.raises(BadInput, match=message):
            convert(content)

    def test_too_many_pixels_are_refused_from_the_header(self, convert):
        png = saved(quadrants(), "png")
        header = b"IHDR" + struct.pack(">II", 13_000, 12_000) + png[24:29]
        with pytest.raises(BadInput, match=r"13000 x 12000 .* 150 megapixels"):
            convert(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])

    def test_all_frames_count(self, convert):
        gif = animation("gif")
        frame = b"," + struct.pack("<HHHHB", 0, 0, 1, 1, 0) + b"\x02\x02\x44\x01\x00"
        with pytest.raises(BadInput, match="in each of 43 frames"):
            convert(gif[:6] + struct.pack("<HH", 2000, 2000) + gif[10:-1] + frame * 40 + b";")

    def test_outputs_too_large(self, convert):
        with pytest.raises(BadInput, match="fewer or smaller"):
            convert(animation("gif"), width=16000, enlarge=True)
        with pytest.raises(BadInput, match="at most 16383"):
            convert(saved(quadrants(10, 17_000), "png"), width=10, format="webp")
